select id, date, amount
from {{ source('raw', 'events') }}
where {{ metadag.incremental_date_condition() }}
