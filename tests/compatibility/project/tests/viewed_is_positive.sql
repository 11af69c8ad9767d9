select * from {{ ref('viewed') }} where amount < 0
