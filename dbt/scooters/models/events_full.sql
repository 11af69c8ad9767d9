select
    events.user_id,
    events."timestamp",
    events.type_id,
    event_types.type,
    events."date"
from {{ ref('events_clean') }} as events
left join {{ ref('event_types') }} as event_types on events.type_id = event_types.type_id
