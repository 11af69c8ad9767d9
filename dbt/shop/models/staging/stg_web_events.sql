select
    event_id,
    visitor_id,
    customer_id,
    event_type,
    nullif(utm_source, '') as utm_source,
    occurred_at,
    cast(occurred_at as date) as event_date
from {{ source('shop_raw', 'web_events') }}
