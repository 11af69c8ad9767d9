select
    date,
    count(*) over (order by date)
    {% if is_incremental() %}
        + coalesce((select max(days) from {{ this }} where date < {{ metadag.window_start() }}), 0)
    {% endif %} as days
from {{ source('raw', 'events') }}
where {{ metadag.incremental_date_condition() }}
