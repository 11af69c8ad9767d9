select
    spend.spend_date,
    coalesce(channels.channel, 'other') as channel,
    cast(sum(spend.spend_cents) as bigint) as spend_cents
from {{ ref('stg_ad_spend') }} as spend
left join {{ ref('channels') }} as channels on spend.utm_source = channels.utm_source
where {{ metadag.incremental_date_condition() }}
group by 1, 2
