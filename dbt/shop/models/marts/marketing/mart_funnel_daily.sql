select
    session_date,
    count(*) as sessions,
    count(distinct visitor_id) as visitors,
    count(case when saw_product then 1 end) as saw_product,
    count(case when filled_cart then 1 end) as filled_cart,
    count(case when reached_checkout then 1 end) as reached_checkout
from {{ ref('int_sessions') }}
where {{ metadag.incremental_date_condition() }}
group by session_date
