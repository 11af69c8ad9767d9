select
    events.session_id,
    events.customer_id,
    coalesce(channels.channel, case when events.utm_source is null then 'direct' else 'other' end) as channel,
    events.occurred_at as touched_at,
    events.event_date as touch_date
from {{ ref('int_events_session') }} as events
left join {{ ref('channels') }} as channels on events.utm_source = channels.utm_source
where events.is_session_start
