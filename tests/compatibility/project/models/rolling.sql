select date, amount
from (
    select date, sum(amount) over (order by date rows 1 preceding) as amount
    from {{ ref('viewed') }}
    where {{ metadag.read_date_condition() }}
) as summed
where {{ metadag.incremental_date_condition() }}
