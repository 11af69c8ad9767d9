select id, clicked_at, amount
from {{ source('raw', 'clicks') }}
where {{ metadag.incremental_date_condition() }}
