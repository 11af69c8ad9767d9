select
    payment_date,
    method,
    cast(sum(case when kind = 'charge' then amount_cents else 0 end) as bigint) as charged_cents,
    cast(sum(case when kind = 'refund' then amount_cents else 0 end) as bigint) as refunded_cents
from {{ ref('stg_payments') }}
where {{ metadag.incremental_date_condition() }}
group by payment_date, method
