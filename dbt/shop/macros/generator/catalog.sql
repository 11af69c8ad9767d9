{% macro generate_customers(world) %}
    with signups as (
        select
            cast(id as integer) as customer_id,
            {{ day_of_id('id', world.signups_per_day) }} as day
        from generate_series(1, {{ (world.days + 1) * world.signups_per_day }}) as ids (id)
    ),

    lives as (
        select
            customer_id,
            -- The eve of the first day on which they may order.
            {{ moment('day - 1', draw(world, 'signup', 'customer_id', 86400)) }} as created_at,
            case when customer_id % 3 = 0 then {{ moment('day + 1 + customer_id % 11', 12 * 3600) }} end as upgraded_at
        from signups
    )

    select
        customer_id,
        concat('Customer', customer_id, '@example.com') as email,
        {{ home_country(world, 'customer_id') }} as country_code,
        case when upgraded_at < {{ world.now }} then 'plus' else 'basic' end as tier,
        created_at,
        coalesce({{ if_past(world, 'upgraded_at') }}, created_at) as updated_at,
        coalesce({{ if_past(world, 'upgraded_at') }}, created_at) as loaded_at
    from lives
{% endmacro %}


{% macro home_country(world, customer_id) -%}
    {{ pick(world, 'country', customer_id, ['de', 'de', 'de', 'fr', 'fr', 'nl', 'es', 'gb', 'gb', 'us', 'us', 'ca']) }}
{%- endmacro %}


{% macro generate_products(world) %}
    {% set last_day = world.days - 1 %}
    select
        cast(id as integer) as product_id,
        concat('SKU-', 1000 + id) as sku,
        {{ pick(world, 'category', 'id', ['books', 'games', 'garden', 'kitchen', 'sports']) }} as category,
        {{ price_cents(world, 'id', last_day) }} as price_cents,
        {{ moment(last_day ~ ' - (' ~ last_day ~ ' + id) % 60') }} as loaded_at
    from generate_series(1, 60) as ids (id)
{% endmacro %}
