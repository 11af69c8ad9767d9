with sales as (
    select
        product_id,
        cast(sum(units) as bigint) as units,
        cast(sum(goods_cents - cost_cents) as bigint) as margin_cents,
        max(order_date) as last_sold_on
    from {{ ref('mart_product_sales_daily') }}
    group by product_id
)

select
    products.*,
    coalesce(sales.units, 0) as units,
    coalesce(sales.margin_cents, 0) as margin_cents,
    sales.last_sold_on
from {{ ref('stg_products') }} as products
left join sales on products.product_id = sales.product_id
