select
    cast(date_trunc('week', daily."date") as date) as week_start,
    count(*) as days,
    cast(sum(daily.searches) as bigint) as searches,
    cast(sum(daily.rides) as bigint) as rides,
    max(rolling.rides_7d) as peak_rides_7d
from {{ ref('events_daily') }} as daily
inner join {{ ref('events_rolling_7d') }} as rolling on daily."date" = rolling."date"
group by 1
