select
    customer_id,
    lower(email) as email,
    upper(country_code) as country_code,
    tier,
    created_at,
    updated_at
from {{ source('shop_raw', 'customers') }}
