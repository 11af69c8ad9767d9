select
    product_id,
    price_cents,
    lag(price_cents) over (partition by product_id order by dbt_valid_from) as previous_price_cents,
    dbt_valid_from as valid_from,
    dbt_valid_to as valid_to,
    dbt_valid_to is null as is_current
from {{ ref('products_snapshot') }}
