select count(*) from {{ ref('capped') }} having count(*) > 5
