with rolling as (
    select
        "date",
        cast(sum(searches) over last_7_days as bigint) as searches_7d,
        cast(sum(rides) over last_7_days as bigint) as rides_7d
    from {{ ref('events_daily') }}
    -- Reads the batch and the six days before it...
    where {{ metadag.read_date_condition('"date"') }}
    window last_7_days as (order by "date" range between interval '6 days' preceding and current row)
)

select * from rolling
-- ...and writes only the batch.
where {{ metadag.incremental_date_condition() }}
