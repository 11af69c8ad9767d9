{% macro window_end(type=none) %}
    {{ return(adapter.dispatch('window_end', 'metadag')(type)) }}
{% endmacro %}


{% macro default__window_end(type) %}
    {{ return(metadag._window_bound('end', type)) }}
{% endmacro %}
