select *
from {{ ref('mart_orders') }}
where counts_as_revenue
