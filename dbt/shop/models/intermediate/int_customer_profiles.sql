select
    customer_id,
    country_code,
    tier,
    created_at,
    updated_at
from {{ ref('stg_customers') }}
