-- Excluded orders count as nothing instead of being filtered out. delete+insert removes only the keys that it
-- inserts, so a country whose one order is cancelled must still yield a row, or its old revenue would stay.
select
    order_date,
    country_code,
    count(case when counts_as_revenue then 1 end) as orders,
    cast(sum(case when counts_as_revenue then revenue_cents else 0 end) as bigint) as revenue_cents,
    cast(sum(case when counts_as_revenue then revenue_cents - cost_cents else 0 end) as bigint) as margin_cents
from {{ ref('mart_orders') }}
where {{ metadag.incremental_date_condition() }}
group by order_date, country_code
