select
    "date",
    count(*) as events,
    count(distinct user_id) as users,
    count(case when type = 'search_started' then 1 end) as searches,
    count(case when type = 'ride_finished' then 1 end) as rides
from {{ ref('events_full') }}
where {{ metadag.incremental_date_condition() }}
group by "date"
