-- The join to event_types must neither drop nor multiply events. Returns the days on which it does.
with counts as (
    select "date", 1 as in_clean, 0 as in_full from {{ ref('events_clean') }}
    union all
    select "date", 0 as in_clean, 1 as in_full from {{ ref('events_full') }}
)

select "date", sum(in_clean) as in_clean, sum(in_full) as in_full
from counts
group by "date"
having sum(in_clean) <> sum(in_full)
