with daily as (
    select payment_date, sum(charged_cents - refunded_cents) as net_cents
    from {{ ref('mart_cash_daily') }}
    where {{ metadag.incremental_date_condition() }}
    group by payment_date
)

select
    payment_date,
    cast(net_cents as bigint) as net_cents,
    cast(
        sum(net_cents) over (order by payment_date)
        {% if is_incremental() %}
        + coalesce((
            select balance_cents from {{ this }}
            where payment_date < {{ metadag.window_start() }}
            order by payment_date desc
            limit 1
        ), 0)
        {% endif %}
        as bigint
    ) as balance_cents
from daily
