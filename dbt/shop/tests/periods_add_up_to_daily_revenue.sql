-- Weeks, months and quarters must each hold all revenue. Returns the kinds of period that do not.
select period, sum(revenue_cents) as revenue_cents
from {{ ref('mart_revenue_by_period') }}
group by period
having sum(revenue_cents) <> (select sum(revenue_cents) from {{ ref('mart_revenue_daily') }})
