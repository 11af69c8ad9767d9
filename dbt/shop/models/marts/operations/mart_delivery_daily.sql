select
    ship_date,
    carrier,
    count(*) as parcels,
    count(delivered_at) as delivered,
    count(case when delivered_at <= shipped_at + interval '24 hours' then 1 end) as delivered_within_24h
from {{ ref('stg_shipments') }}
where {{ metadag.incremental_date_condition() }}
group by ship_date, carrier
