select
    order_id,
    country_code,
    status,
    units,
    ordered_at
from {{ ref('mart_orders') }}
where status in ('placed', 'paid') and not is_fraudulent
