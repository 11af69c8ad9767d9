{# What the generic tests share. #}

{% macro _test_meta(key) %}
    {{ return(metadag._given(metadag._meta(model).get(key))) }}
{% endmacro %}


{% macro _test_filter() %}
    {# Not trimmed: the factory finds this exact text in the compiled SQL. #}
    {% set filter = metadag._meta(model).get('metadag_filter') %}
    {{ return(filter if metadag._parse_sql(filter, model.name ~ ': meta.metadag_filter') else none) }}
{% endmacro %}


{% macro _tested_rows(relation, node, filter=none) %}
    {% set where = metadag._parse_sql(metadag._meta_block(node, 'testing').get('where'), node.name ~ ': meta.testing.where') %}
    {% set sql = [relation | string] %}
    {% for predicate in [filter, where] | select %}
        {# The line break ends a trailing comment. #}
        {% do sql.append(('where (' if loop.first else 'and (') ~ predicate ~ '\n)') %}
    {% endfor %}
    {{ return(sql | join(' ')) }}
{% endmacro %}


{% macro _tested_date_column(node) %}
    {% set own = metadag._meta_block(node, 'testing').get('date_column') %}
    {{ return(metadag._parse_column(own, node.name ~ ': meta.testing.date_column') or metadag._settings(node).date_column) }}
{% endmacro %}


{% macro _text_rows(column, values) %}
    {% for value in values %}
        select {{ metadag._text_literal(value) }} as {{ column }}
        {{ 'union all' if not loop.last }}
    {% else %}
        select {{ column }} from (select {{ metadag._text_literal('') }} as {{ column }}) as nothing_failed where 1 = 0
    {% endfor %}
{% endmacro %}
