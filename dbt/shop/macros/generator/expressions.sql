{# SQL expressions that give the same value on Postgres and DuckDB. #}

{# A number in 0..size-1 that looks random: the square of a salted linear function of `key`, modulo a prime. #}
{% macro draw(world, salt, key, size) -%}
    {%- set prime = 2147483647 -%}
    {%- set digits = local_md5(world.seed ~ salt) -%}
    {%- set linear -%}
        ((cast({{ key }} as bigint) * {{ digits[:7] | int(base=16) }} + {{ digits[7:14] | int(base=16) }}) % {{ prime }})
    {%- endset -%}
    cast({{ linear }} * {{ linear }} % {{ prime }} % ({{ size }}) as integer)
{%- endmacro %}


{# One of `choices`; a repeated choice is that much more likely. #}
{% macro pick(world, salt, key, choices) -%}
    (array['{{ choices | join("', '") }}'])[1 + {{ draw(world, salt, key, choices | length) }}]
{%- endmacro %}


{% macro moment(day, second=0) -%}
    (timestamp '2024-01-01' + interval '1 day' * ({{ day }}) + interval '1 second' * ({{ second }}))
{%- endmacro %}


{# The timestamp in `column`, or NULL while that is still in the future. #}
{% macro if_past(world, column) -%}
    case when {{ column }} < {{ world.now }} then {{ column }} end
{%- endmacro %}


{# A table of the ids of `per_day` things a day, from `days_back` days before the last load until now. #}
{% macro recent_ids(world, per_day, days_back) -%}
    generate_series({{ [world.days_loaded - days_back, 0] | max * per_day + 1 }}, {{ world.days * per_day }})
{%- endmacro %}


{% macro day_of_id(id, per_day) -%}
    {{ divide_down(id ~ ' - 1', per_day) }}
{%- endmacro %}


{# Every tenth customer asks to be erased within a month. NULL for the others. #}
{% macro erasure_day(world, customer_id) -%}
    case when {{ customer_id }} % 10 = 0 then
        {{ day_of_id(customer_id, world.signups_per_day) }} + 2 + {{ divide_down(customer_id, 10) }} % 30
    end
{%- endmacro %}


{# One of those who have signed up by the order's day, erased or not. #}
{% macro likely_buyer(world, order_id) -%}
    {%- set signed_up = '(' ~ day_of_id(order_id, world.orders_per_day) ~ ' + 1) * ' ~ world.signups_per_day -%}
    1 + {{ draw(world, 'buyer', order_id, signed_up) }}
{%- endmacro %}


{# An erased customer does nothing more, so the previous id stands in. #}
{% macro unless_erased(world, customer_id, day) -%}
    case when {{ erasure_day(world, customer_id) }} <= {{ day }} then {{ customer_id }} - 1 else {{ customer_id }} end
{%- endmacro %}


{% macro launch_price_cents(world, product_id) -%}
    (499 + 100 * {{ draw(world, 'price', product_id, 80) }})
{%- endmacro %}


{# Each day one of the 60 products goes up by 50 cents. #}
{% macro price_cents(world, product_id, day) -%}
    ({{ launch_price_cents(world, product_id) }} + 50 * {{ divide_down(day ~ ' + ' ~ product_id, 60) }})
{%- endmacro %}
