{# The orders whose charge is not their total. One that has not been charged yet passes. #}
{% test charged_in_full(model, payments) %}

with orders as (
    select * from {{ model }}
)

select orders.order_id, orders.total_cents, payments.amount_cents
from orders
inner join {{ payments }} as payments on orders.order_id = payments.order_id
where payments.kind = 'charge' and payments.amount_cents <> orders.total_cents

{% endtest %}
