{% macro updated_at() %}
    {{ return(adapter.dispatch('updated_at', 'metadag')()) }}
{% endmacro %}


{% macro default__updated_at() %}
    {{ return(dbt.current_timestamp() | trim ~ ' as updated_at') }}
{% endmacro %}
