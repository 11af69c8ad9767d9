{% macro select_first_value(query, def_value=none) %}
    {{ return(adapter.dispatch('select_first_value', 'metadag')(query, def_value)) }}
{% endmacro %}


{% macro default__select_first_value(query, def_value) %}
    {# A unit test's inputs are CTEs of its own statement, which no other query can read. #}
    {% if not execute or model.resource_type == 'unit_test' %}
        {{ return(def_value) }}
    {% endif %}
    {% if query is not string or not query | trim %}
        {% do metadag._fail(model.name ~ ': select_first_value needs a query. Pass it a select statement, as a string.') %}
    {% endif %}

    {% set rows = run_query(query).rows %}
    {{ return(def_value if not rows or rows[0][0] is none else rows[0][0]) }}
{% endmacro %}
