{# dbt-postgres runs a microbatch as a merge and needs a key. dbt-duckdb deletes the batch and refuses one. #}
{{ config(
    unique_key='event_id' if target.type == 'postgres' else none,
    indexes=indexes_on(['event_id', 'event_date', 'occurred_at'], unique='event_id')
) }}

{% set day = model.batch.event_time_start.date() if model.batch else none %}

with events as (
    -- render() turns off dbt's own filter: a session that crosses midnight began in the day before the batch.
    select * from {{ ref('stg_web_events').render() }}
    {% if day %} where event_date between date '{{ day }}' - 1 and date '{{ day }}' {% endif %}
),

flagged as (
    select
        *,
        coalesce(
            occurred_at - lag(occurred_at) over (partition by visitor_id order by occurred_at, event_id)
                >= interval '30 minutes',
            true
        ) as is_session_start
    from events
),

numbered as (
    select
        *,
        count(case when is_session_start then 1 end)
            over (partition by visitor_id order by occurred_at, event_id) as session_number
    from flagged
),

sessions as (
    select
        event_id,
        -- A running number would depend on where the batch begins. The first event's id does not.
        first_value(event_id) over this_session as session_id,
        first_value(event_date) over this_session as session_date,
        is_session_start,
        visitor_id,
        customer_id,
        event_type,
        utm_source,
        occurred_at,
        event_date
    from numbered
    window this_session as (partition by visitor_id, session_number order by occurred_at, event_id)
)

select * from sessions
{% if day %} where event_date = date '{{ day }}' {% endif %}
