select distinct
    user_id,
    "timestamp",
    type_id,
    "date",
    {{ metadag.updated_at() }}
from {{ ref('events_prep') }}
where {{ metadag.incremental_date_condition() }}
