with daily as (
    select order_date, sum(orders) as orders, sum(revenue_cents) as revenue_cents
    from {{ ref('mart_revenue_daily') }}
    where {{ metadag.read_date_condition('order_date') }}
    group by order_date
),

rolling as (
    select
        order_date,
        cast(sum(orders) over last_28_days as bigint) as orders_28d,
        cast(sum(revenue_cents) over last_28_days as bigint) as revenue_cents_28d
    from daily
    window last_28_days as (order by order_date range between interval '27 days' preceding and current row)
)

select * from rolling
where {{ metadag.incremental_date_condition() }}
