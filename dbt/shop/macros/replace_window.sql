{# dbt looks for a custom incremental strategy in the root project only. #}
{% macro get_incremental_replace_window_sql(arg_dict) %}
    {{ return(metadag.get_incremental_replace_window_sql(arg_dict)) }}
{% endmacro %}
