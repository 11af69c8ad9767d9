select
    order_id,
    customer_id,
    upper(country_code) as country_code,
    status,
    is_fraudulent,
    discount_percent,
    shipping_cents,
    ordered_at,
    cast(ordered_at as date) as order_date,
    updated_at
from {{ source('shop_raw', 'orders') }}
