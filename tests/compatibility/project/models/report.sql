select count(*) as days from {{ ref('capped') }}
