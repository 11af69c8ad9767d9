select
    payment_id,
    order_id,
    kind,
    method,
    amount_cents,
    cast(paid_at as date) as payment_date
from {{ source('shop_raw', 'payments') }}
