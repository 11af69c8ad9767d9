{% test row_conditions(model, conditions=none) %}
    {{ return(adapter.dispatch('test_row_conditions', 'metadag')(model, conditions)) }}
{% endtest %}


{% macro default__test_row_conditions(model, conditions) %}
    {% if not execute %}
        {{ return('') }}
    {% endif %}
    {% set node = metadag._tested_node() %}
    {% set conditions, label = metadag._first_given([
        (conditions, node.name ~ ': the argument conditions'),
        (metadag._meta_block(node, 'testing').get('row_conditions'), node.name ~ ': meta.testing.row_conditions'),
    ]) %}
    {% set table = [node.schema, node.get('identifier') or node.alias] | join('.') %}
    {% set rows = metadag._tested_rows(model, node, metadag._test_filter()) %}

    {% for name, value in metadag._parse_block(conditions, label).items() %}
        {% set predicate = metadag._parse_sql(value, label ~ '.' ~ name) %}
        {% if not predicate %}
            {% do metadag._fail(label ~ '.' ~ name ~ ' is empty. Write a SQL predicate, such as amount >= 0.') %}
        {% endif %}
        select
            {{ metadag._text_literal(name) }} as failed_condition,
            {{ metadag._text_literal(table) }} as failed_table,
            tested.*
        from (select * from {{ rows }}) as tested
        where not coalesce((
            {{ predicate }}
        ), false)
        {{ 'union all' if not loop.last }}
    {% else %}
        {% do metadag._fail(label ~ ' is missing. Map names to SQL predicates, such as {positive_amount: amount > 0}.') %}
    {% endfor %}
{% endmacro %}
