with items as (
    select * from {{ ref('stg_order_items') }}
    where {{ metadag.incremental_date_condition() }}
),

orders as (
    select order_id from {{ ref('int_revenue_orders') }}
    where {{ metadag.incremental_date_condition() }}
)

select
    items.order_date,
    items.product_id,
    cast(sum(items.quantity) as bigint) as units,
    cast(sum(items.goods_cents) as bigint) as goods_cents,
    cast(sum(items.cost_cents) as bigint) as cost_cents
from items
inner join orders on items.order_id = orders.order_id
group by 1, 2
