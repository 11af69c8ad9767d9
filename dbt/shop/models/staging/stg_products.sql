select
    product_id,
    sku,
    category,
    price_cents
from {{ source('shop_raw', 'products') }}
