{{ config(indexes=indexes_on(['session_date'])) }}

select
    session_id,
    session_date,
    visitor_id,
    min(occurred_at) as started_at,
    max(occurred_at) as ended_at,
    count(*) as events,
    bool_or(event_type = 'product_view') as saw_product,
    bool_or(event_type = 'add_to_cart') as filled_cart,
    bool_or(event_type = 'checkout') as reached_checkout
from {{ ref('int_events_session') }}
where {{ metadag.read_date_condition('event_date') }}
    and {{ metadag.incremental_date_condition() }}
group by session_id, session_date, visitor_id
