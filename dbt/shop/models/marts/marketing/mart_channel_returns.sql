select
    cast(date_trunc('month', "date") as date) as month_start,
    channel,
    cast(sum(attributed_cents) as bigint) as attributed_cents,
    cast(sum(spend_cents) as bigint) as spend_cents,
    {{ divide_down('100 * cast(sum(attributed_cents) as bigint)', 'nullif(cast(sum(spend_cents) as bigint), 0)') }} as return_percent
from {{ ref('mart_marketing_daily') }}
group by 1, 2
