select
    order_id,
    carrier,
    shipped_at,
    delivered_at,
    cast(shipped_at as date) as ship_date
from {{ source('shop_raw', 'shipments') }}
