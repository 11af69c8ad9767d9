select
    cast(date_trunc('month', signup_date) as date) as signup_month,
    count(*) as customers,
    count(case when orders > 0 then 1 end) as buyers,
    count(case when orders > 1 then 1 end) as repeat_buyers,
    cast(sum(revenue_cents) as bigint) as revenue_cents
from {{ ref('mart_customers') }}
group by 1
