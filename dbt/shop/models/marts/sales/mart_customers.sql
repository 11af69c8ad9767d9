with orders as (
    select
        customer_id,
        count(*) as orders,
        cast(sum(revenue_cents) as bigint) as revenue_cents,
        min(order_date) as first_order_date,
        max(order_date) as last_order_date
    from {{ ref('int_revenue_orders') }}
    group by customer_id
)

select
    customers.customer_id,
    customers.email,
    customers.country_code,
    customers.tier,
    cast(customers.created_at as date) as signup_date,
    coalesce(orders.orders, 0) as orders,
    coalesce(orders.revenue_cents, 0) as revenue_cents,
    orders.first_order_date,
    orders.last_order_date
from {{ ref('stg_customers') }} as customers
left join orders on customers.customer_id = orders.customer_id
