{#
    Stands in for a change-data loader: brings the schema shop_raw to the state of the shop at the
    midnight that begins `until`.

    Every row is a function of its id, so loading day by day and loading at once give the same tables.
    A load touches only the rows that changed since the last one. Scale and seed are remembered.
#}
{% macro load_shop(until=none, orders_per_day=none, visits_per_day=none, seed=none) %}
    {% set world = describe_world(until, {'orders_per_day': orders_per_day, 'visits_per_day': visits_per_day, 'seed': seed}) %}
    {% if world.days == world.days_loaded %}
        {{ return(none) }}
    {% endif %}

    {% call statement('load_shop') %}
        create temporary table order_fates as {{ order_fates(world) }};

        {{ load_changes(world, 'customers', 'customer_id', generate_customers(world)) }}
        {{ load_changes(world, 'products', 'product_id', generate_products(world)) }}
        {{ load_changes(world, 'orders', 'order_id', generate_orders(world), day_of='ordered_at') }}
        {{ load_changes(world, 'order_items', 'order_item_id', generate_order_items(world), day_of='ordered_at') }}
        {{ load_changes(world, 'payments', 'payment_id', generate_payments(world), day_of='paid_at', lookup='order_id') }}
        {{ load_changes(world, 'shipments', 'order_id', generate_shipments(world), day_of='shipped_at') }}
        {{ load_changes(world, 'web_events', 'event_id', generate_web_events(world), day_of='occurred_at') }}
        {{ load_changes(world, 'ad_spend', 'ad_spend_id', generate_ad_spend(world)) }}

        delete from shop_raw.customers where {{ erasure_day(world, 'customer_id') }} < {{ world.days }};

        insert into shop_raw.loads
        values ({{ world.days }}, {{ world.orders_per_day }}, {{ world.visits_per_day }}, {{ world.seed }});
        drop table order_fates;
    {% endcall %}
    {% do adapter.commit() %}
{% endmacro %}


{# Checks the arguments against the last load. Days are counted from 2024-01-01, which is day 0. #}
{% macro describe_world(until, given) %}
    {% set date = modules.datetime.date %}
    {% set until = date.fromisoformat(until | string) if until else run_started_at.date() %}
    {% set days = (until - date(2024, 1, 1)).days %}
    {% if days < 1 %}
        {% do exceptions.raise_compiler_error("The shop opens on 2024-01-01, so `until` must be later; got " ~ until ~ ".") %}
    {% endif %}
    {% for name, value in given.items() if value is not none and (value is not integer or not 1 <= value <= 100000) %}
        {% do exceptions.raise_compiler_error("`" ~ name ~ "` must be a whole number from 1 to 100000; got " ~ value ~ ".") %}
    {% endfor %}

    {% call statement('last_load', fetch_result=true) %}
        create schema if not exists shop_raw;
        create table if not exists shop_raw.loads (days integer, orders_per_day integer, visits_per_day integer, seed integer);
        select * from shop_raw.loads order by days desc limit 1
    {% endcall %}
    {% set loads = load_result('last_load').table.rows %}

    {% set orders_per_day = given.orders_per_day or 100 %}
    {% set world = {
        'days': days,
        'days_loaded': 0,
        'orders_per_day': orders_per_day,
        'visits_per_day': given.visits_per_day or [2 * orders_per_day, 2000] | min,
        'seed': given.seed or 1,
    } %}
    {% for last in loads %}
        {% set remedy = " Drop the schema shop_raw to start again." %}
        {% if days < last['days'] %}
            {% do exceptions.raise_compiler_error("The shop is already loaded beyond " ~ until ~ "." ~ remedy) %}
        {% endif %}
        {% do world.update(days_loaded=last['days'] | int) %}
        {% for name, value in given.items() %}
            {% if value is not none and value != last[name] %}
                {% do exceptions.raise_compiler_error("The shop was loaded with " ~ name ~ ": " ~ last[name] ~ "." ~ remedy) %}
            {% endif %}
            {% do world.update({name: last[name] | int}) %}
        {% endfor %}
    {% endfor %}

    {% do world.update(now=moment(days), signups_per_day=[world.orders_per_day // 5, 1] | max) %}
    {{ return(world) }}
{% endmacro %}


{# Upserts the rows of `sql` that arrived since the last load. `day_of` and `lookup` name columns to index. #}
{% macro load_changes(world, table, key, sql, day_of=none, lookup=none) %}
    {% set relation = api.Relation.create(database=target.database, schema='shop_raw', identifier=table) %}
    {% set arrived = 'select * from (' ~ sql ~ ') as generated where loaded_at < ' ~ world.now %}

    {% if world.days_loaded %}
        create temporary table changes as {{ arrived }} and loaded_at >= {{ moment(world.days_loaded) }};
        {% if target.type == 'postgres' %} analyze changes; {% endif %}
        delete from {{ relation }} where {{ key }} in (select {{ key }} from changes);
        {# Postgres fills a column that was added since with NULL. DuckDB must be told to. #}
        insert into {{ relation }} {{ 'by name' if target.type == 'duckdb' }} select * from changes;
        drop table changes;
    {% else %}
        create table {{ relation }} as {{ arrived }};
        {% if target.type == 'postgres' %}
            alter table {{ relation }} add primary key ({{ key }});
            {% if day_of %}
                create index on {{ relation }} (cast({{ day_of }} as date));
                create index on {{ relation }} (loaded_at);
            {% endif %}
            {% if lookup %} create index on {{ relation }} ({{ lookup }}); {% endif %}
            analyze {{ relation }};
        {% endif %}
    {% endif %}
{% endmacro %}
