{# Stands in for a real loader: adds every day before `until` that the source does not have yet. #}
{% macro load_events(until=none) %}
    {% set date = modules.datetime.date %}
    {% set first_day = date(2023, 6, 1) %}
    {% set until = date.fromisoformat(until | string) if until else run_started_at.date() %}

    {% call statement('load_events') %}
        create schema if not exists scooters_raw;

        create table if not exists scooters_raw.events (
            user_id integer,
            "timestamp" timestamp,
            type_id integer
        );

        insert into scooters_raw.events
        with new_days as (
            select date '{{ first_day }}' + cast(n as integer) as day
            from generate_series(0, {{ (until - first_day).days - 1 }}) as days (n)
            except
            select cast("timestamp" as date) from scooters_raw.events
        ),

        searches as (
            select day, concat(day - date '{{ first_day }}', '/', n) as search
            from new_days
            cross join generate_series(1, 1400) as searches (n)
            -- The summer of 2023 is busy. A trickle follows, so that a live schedule has data.
            where n <= case
                when day < date '2023-08-31' then 1200 + {{ draw("day - date '2023-01-01'", 'demand', 200) }}
                else 12
            end
        ),

        steps (type_id, is_ride, minutes_from, minutes_spread) as (
            values (0, true, 0, 0), (1, true, 1, 2), (2, true, 5, 45), (0, false, 0, 0), (3, false, 1, 3)
        ),

        events as (
            select
                1 + {{ draw('search', 'user', 5000) }} as user_id,
                day + interval '1 second' * (
                    {{ draw('search', 'start', 23 * 3600) }}
                    + 60 * minutes_from
                    + minutes_spread * {{ draw('search', 'length', 60) }}
                ) as "timestamp",
                type_id,
                {{ draw("concat(search, '/', type_id)", 'resent', 50) }} = 0 as is_sent_twice
            from searches
            inner join steps on is_ride = ({{ draw('search', 'ride', 5) }} > 0)
        )

        select user_id, "timestamp", type_id from events
        union all
        select user_id, "timestamp", type_id from events where is_sent_twice
    {% endcall %}
    {% do adapter.commit() %}
{% endmacro %}


{# A number in 0..size-1 that looks random, but depends only on `key` and `salt`, on either warehouse. #}
{% macro draw(key, salt, size) -%}
    {%- set digits = "substr(md5(concat('" ~ salt ~ "', " ~ key ~ ")), 1, 7)" -%}
    {%- if target.type == 'duckdb' -%}
        (cast('0x' || {{ digits }} as integer) % {{ size }})
    {%- else -%}
        (cast(cast('x' || {{ digits }} as bit(28)) as integer) % {{ size }})
    {%- endif -%}
{%- endmacro %}
