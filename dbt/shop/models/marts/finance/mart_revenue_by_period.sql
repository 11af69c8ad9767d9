select
    cast('{{ current_stage }}' as text) as period,
    cast(date_trunc('{{ current_stage }}', order_date) as date) as period_start,
    cast(sum(orders) as bigint) as orders,
    cast(sum(revenue_cents) as bigint) as revenue_cents,
    cast(sum(margin_cents) as bigint) as margin_cents
from {{ ref('mart_revenue_daily') }}
group by 2
