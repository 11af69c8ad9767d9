{#
    All that will ever happen to each order that may still change. Most are delivered within three days;
    5% are cancelled and 2% are caught as fraud before they ship. On every third day, one more order
    turns out to be fraud ten days later: the late update that an incremental model must not miss.
#}
{% macro order_fates(world) %}
    with drawn as (
        select
            cast(id as integer) as order_id,
            {{ day_of_id('id', world.orders_per_day) }} as day,
            {{ likely_buyer(world, 'id') }} as buyer_id,
            {{ draw(world, 'second', 'id', 86400) }} as placed,
            {{ draw(world, 'handling', 'id', 18 * 3600) }} + 4 * 3600 as handling,
            {{ draw(world, 'transit', 'id', 14 * 3600) }} + 12 * 3600 as transit,
            (id - 1) % {{ 3 * world.orders_per_day }} = 0 as is_late_fraud,
            {{ draw(world, 'fate', 'id', 100) }} as fate
        from {{ recent_ids(world, world.orders_per_day, days_back=12) }} as ids (id)
    )

    select
        order_id,
        day,
        {{ unless_erased(world, 'buyer_id', 'day') }} as customer_id,
        case when {{ draw(world, 'discount', 'order_id', 5) }} = 0 then 10 else 0 end as discount_percent,
        case when {{ draw(world, 'shipping', 'order_id', 3) }} = 0 then 0 else 495 end as shipping_cents,
        {{ moment('day', 'placed') }} as ordered_at,
        {{ moment('day', 'placed + 300') }} as paid_at,
        case when fate < 5 and not is_late_fraud then {{ moment('day', 'placed + handling') }} end as cancelled_at,
        case
            when is_late_fraud then {{ moment('day + 10', 'placed') }}
            when fate in (5, 6) then {{ moment('day', 'placed + handling') }}
        end as flagged_at,
        case when fate > 6 or is_late_fraud then {{ moment('day', 'placed + handling') }} end as shipped_at,
        case when fate > 6 or is_late_fraud then {{ moment('day', 'placed + handling + transit') }} end as delivered_at
    from drawn
{% endmacro %}


{% macro generate_orders(world) %}
    {% set last_change -%}
        greatest(
            ordered_at
            {%- for column in ['paid_at', 'cancelled_at', 'flagged_at', 'shipped_at', 'delivered_at'] %},
            {{ if_past(world, column) }}
            {%- endfor %}
        )
    {%- endset %}
    select
        order_id,
        customer_id,
        {{ home_country(world, 'customer_id') }} as country_code,
        case
            when cancelled_at < {{ world.now }} then 'cancelled'
            when delivered_at < {{ world.now }} then 'delivered'
            when shipped_at < {{ world.now }} then 'shipped'
            when paid_at < {{ world.now }} then 'paid'
            else 'placed'
        end as status,
        coalesce(flagged_at < {{ world.now }}, false) as is_fraudulent,
        discount_percent,
        shipping_cents,
        ordered_at,
        {{ last_change }} as updated_at,
        {{ last_change }} as loaded_at
    from order_fates
{% endmacro %}


{% macro generate_order_items(world) %}
    with lines as (
        select order_id, day, ordered_at, cast(3 * cast(order_id as bigint) + line as bigint) as order_item_id
        from order_fates
        cross join (values (0), (1), (2)) as positions (line)
        where line <= {{ draw(world, 'lines', 'order_id', 3) }}
    ),

    chosen as (
        select *, 1 + {{ draw(world, 'product', 'order_item_id', 60) }} as product_id from lines
    )

    select
        order_item_id,
        order_id,
        product_id,
        1 + {{ draw(world, 'quantity', 'order_item_id', 2) }} as quantity,
        {{ price_cents(world, 'product_id', 'day') }} as unit_price_cents,
        {{ divide_down('6 * ' ~ launch_price_cents(world, 'product_id'), 10) }} as unit_cost_cents,
        ordered_at,
        ordered_at as loaded_at
    from chosen
{% endmacro %}


{# Every order is charged, and a cancelled or fraudulent one refunded. The bank reports refunds a day late. #}
{% macro generate_payments(world) %}
    with goods as (
        select order_id, cast(sum(quantity * unit_price_cents) as integer) as goods_cents
        from shop_raw.order_items
        where cast(ordered_at as date) >= (select cast(min(ordered_at) as date) from order_fates)
        group by order_id
    )

    select
        2 * cast(order_id as bigint) + is_refund as payment_id,
        order_id,
        case when is_refund = 1 then 'refund' else 'charge' end as kind,
        {{ pick(world, 'method', 'order_id', ['card', 'card', 'card', 'wallet', 'transfer']) }} as method,
        goods_cents - {{ divide_down('goods_cents * discount_percent', 100) }} + shipping_cents as amount_cents,
        case when is_refund = 1 then coalesce(cancelled_at, flagged_at) else paid_at end as paid_at,
        case when is_refund = 1 then coalesce(cancelled_at, flagged_at) + interval '1 day' else paid_at end as loaded_at
    from order_fates
    inner join goods using (order_id)
    cross join (values (0), (1)) as kinds (is_refund)
{% endmacro %}


{% macro generate_shipments(world) %}
    select
        order_id,
        {{ pick(world, 'carrier', 'order_id', ['post', 'post', 'courier', 'locker']) }} as carrier,
        shipped_at,
        {{ if_past(world, 'delivered_at') }} as delivered_at,
        coalesce({{ if_past(world, 'delivered_at') }}, shipped_at) as loaded_at
    from order_fates
{% endmacro %}
