with entries as (
    select order_date as "date", channel, attributed_cents, 0 as spend_cents from {{ ref('int_order_attribution') }}
    union all
    select spend_date as "date", channel, 0 as attributed_cents, spend_cents from {{ ref('int_channel_spend') }}
)

select
    "date",
    channel,
    cast(sum(attributed_cents) as bigint) as attributed_cents,
    cast(sum(spend_cents) as bigint) as spend_cents
from entries
where {{ metadag.incremental_date_condition() }}
group by "date", channel
