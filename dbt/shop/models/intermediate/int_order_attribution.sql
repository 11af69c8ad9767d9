{{ config(indexes=indexes_on(['order_date'])) }}

with orders as (
    select order_id, customer_id, ordered_at, order_date, revenue_cents
    from {{ ref('int_revenue_orders') }}
    where {{ metadag.incremental_date_condition() }}
),

touches as (
    select * from {{ ref('int_touches') }}
    where {{ metadag.read_date_condition('touch_date') }}
),

journeys as (
    select
        orders.order_id,
        orders.order_date,
        orders.revenue_cents,
        coalesce(touches.channel, 'direct') as channel,
        row_number() over (partition by orders.order_id order by touches.touched_at, touches.session_id) as touch_number,
        count(*) over (partition by orders.order_id) as touches
    from orders
    left join touches
        on orders.customer_id = touches.customer_id
        and touches.touched_at between orders.ordered_at - interval '7 days' and orders.ordered_at
),

shares as (
    select
        *,
        case
            when touch_number = touches then 0
            when touches = 2 then {{ divide_down('revenue_cents', 2) }}
            when touch_number = 1 then {{ divide_down('2 * revenue_cents', 5) }}
            else {{ divide_down('revenue_cents', '5 * (touches - 2)') }}
        end as share_cents
    from journeys
)

select
    order_id,
    order_date,
    touch_number,
    channel,
    -- The last touch takes what is left, so that no cent is lost to rounding.
    cast(
        case
            when touch_number = touches then revenue_cents - sum(share_cents) over (partition by order_id)
            else share_cents
        end as bigint
    ) as attributed_cents
from shares
