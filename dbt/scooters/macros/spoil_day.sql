{# Stands in for a fault of the app: adds an event of no user to a day. `mend` takes it out again. #}
{% macro spoil_day(day, mend=false) %}
    {% set noon = "timestamp '" ~ modules.datetime.date.fromisoformat(day | string) ~ " 12:00:00'" %}
    {% call statement('spoil_day') %}
        delete from scooters_raw.events where user_id is null and "timestamp" = {{ noon }};
        {% if not mend %} insert into scooters_raw.events values (null, {{ noon }}, 0); {% endif %}
    {% endcall %}
    {% do adapter.commit() %}
{% endmacro %}
