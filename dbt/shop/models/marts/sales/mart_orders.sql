{# Without a unique index, Postgres sorts the whole table for each merge until it has statistics on it.
   The freshness test looks up the newest ordered_at. #}
{{ config(indexes=indexes_on(['order_id', 'order_date', 'ordered_at'], unique='order_id')) }}

with orders as (
    select * from {{ ref('stg_orders') }}
    where {{ metadag.incremental_date_condition() }}
),

items as (
    select
        order_id,
        cast(sum(quantity) as integer) as units,
        cast(sum(goods_cents) as integer) as goods_cents,
        cast(sum(cost_cents) as integer) as cost_cents
    from {{ ref('stg_order_items') }}
    where {{ metadag.incremental_date_condition() }}
    group by order_id
),

-- Nothing is taken from customers or products: they change, and a rebuilt day would then differ from its first build.
enriched as (
    select
        orders.*,
        countries.region,
        orders.status <> 'cancelled' and not orders.is_fraudulent as counts_as_revenue,
        items.units,
        items.goods_cents,
        items.cost_cents,
        {{ divide_down('items.goods_cents * orders.discount_percent', 100) }} as discount_cents
    from orders
    left join items on orders.order_id = items.order_id
    left join {{ ref('countries') }} as countries on orders.country_code = countries.country_code
)

select
    *,
    goods_cents - discount_cents as revenue_cents,
    goods_cents - discount_cents + shipping_cents as total_cents
from enriched
