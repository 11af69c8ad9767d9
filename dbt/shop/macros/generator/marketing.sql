{# Visits of one to six events. Each day's first visit runs past midnight, and 5% of events arrive a day late. #}
{% macro generate_web_events(world) %}
    with drawn as (
        select
            id as visit_id,
            {{ day_of_id('id', world.visits_per_day) }} as day,
            (id - 1) % {{ world.visits_per_day }} = 0 as is_night_owl
        from {{ recent_ids(world, world.visits_per_day, days_back=2) }} as ids (id)
    ),

    -- Most visitors are about to order, which gives attribution something to find.
    intents as (
        select
            *,
            1 + day * {{ world.orders_per_day }} + {{ draw(world, 'intent', 'visit_id', 3 * world.orders_per_day) }} as order_id
        from drawn
    ),

    visits as (
        select
            visit_id,
            day,
            case when {{ draw(world, 'known', 'visit_id', 10) }} < 7 then {{ likely_buyer(world, 'order_id') }} end as buyer_id,
            case when is_night_owl then 86400 - 600 else {{ draw(world, 'arrival', 'visit_id', 86400) }} end as arrival,
            case when is_night_owl then 6 else 1 + {{ draw(world, 'depth', 'visit_id', 6) }} end as events
        from intents
    ),

    events as (
        select
            6 * visit_id + step as event_id,
            coalesce(buyer_id, 1000000000 + visit_id) as visitor_id,
            case
                when {{ day_of_id('buyer_id', world.signups_per_day) }} <= day
                    and coalesce({{ erasure_day(world, 'buyer_id') }} > day, true)
                    then buyer_id
            end as customer_id,
            event_type,
            {{ pick(world, 'source', 'visit_id', ['search_ads', 'search_ads', 'social_ads', 'search', 'newsletter', '']) }}
                as utm_source,
            {{ moment('day', 'arrival + 240 * step + ' ~ draw(world, 'pause', '6 * visit_id + step', 200)) }} as occurred_at
        from visits
        inner join (
            values (0, 'page_view'), (1, 'product_view'), (2, 'page_view'), (3, 'product_view'), (4, 'add_to_cart'), (5, 'checkout')
        ) as steps (step, event_type) on step < events
    )

    select
        *,
        occurred_at + interval '1 day' * cast({{ draw(world, 'late', 'event_id', 20) }} = 0 as integer) as loaded_at
    from events
{% endmacro %}


{# Ad networks report a day's spend on the next morning. #}
{% macro generate_ad_spend(world) %}
    select
        cast(2 * day + network as integer) as ad_spend_id,
        cast({{ moment('day') }} as date) as spend_date,
        utm_source,
        {{ world.orders_per_day }} * (200 + {{ draw(world, 'spend', '2 * day + network', 300) }}) as spend_cents,
        {{ moment('day + 1', 6 * 3600) }} as loaded_at
    from generate_series(0, {{ world.days }}) as days (day)
    cross join (values (0, 'search_ads'), (1, 'social_ads')) as networks (network, utm_source)
{% endmacro %}
