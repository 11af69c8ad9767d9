select
    customer_id,
    country_code,
    tier,
    dbt_valid_from as valid_from,
    dbt_valid_to as valid_to,
    dbt_valid_to = timestamp '9999-12-31' as is_current
from {{ ref('customers_snapshot') }}
