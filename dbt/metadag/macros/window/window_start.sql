{% macro window_start(type=none) %}
    {{ return(adapter.dispatch('window_start', 'metadag')(type)) }}
{% endmacro %}


{% macro default__window_start(type) %}
    {{ return(metadag._window_bound('start', type)) }}
{% endmacro %}
