select
    order_item_id,
    order_id,
    product_id,
    quantity,
    quantity * unit_price_cents as goods_cents,
    quantity * unit_cost_cents as cost_cents,
    cast(ordered_at as date) as order_date
from {{ source('shop_raw', 'order_items') }}
