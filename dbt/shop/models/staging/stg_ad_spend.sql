select
    spend_date,
    utm_source,
    spend_cents
from {{ source('shop_raw', 'ad_spend') }}
