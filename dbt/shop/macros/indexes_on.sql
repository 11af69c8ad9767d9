{# dbt's `indexes` config for Postgres. DuckDB skips row groups without one, and would only pay for the upkeep. #}
{% macro indexes_on(columns, unique=none) %}
    {% set indexes = [] %}
    {% for column in columns if target.type == 'postgres' %}
        {% do indexes.append({'columns': [column], 'unique': column == unique}) %}
    {% endfor %}
    {{ return(indexes) }}
{% endmacro %}
