{% test unique_key_meta(model, unique_key=none, column_name=none) %}
    {{ return(adapter.dispatch('test_unique_key_meta', 'metadag')(model, unique_key or column_name)) }}
{% endtest %}


{% macro default__test_unique_key_meta(model, unique_key) %}
    {% if not execute %}
        {{ return('') }}
    {% endif %}
    {% set node = metadag._tested_node() %}
    {% set filter = metadag._test_filter() %}
    {% set parts = metadag._key_parts(node, unique_key) %}
    {% set names = parts | map(attribute='name') | list %}
    {% set expressions = parts | map(attribute='sql') | list %}
    {% set key_columns %}
        {%- for part in parts %}{{ part.sql }} as {{ part.name }}{{ ', ' if not loop.last }}{% endfor -%}
    {% endset %}

    {% if not filter or metadag._tested_date_column(node) in expressions %}
        select {{ key_columns }}, count(*) as n_records
        from {{ metadag._tested_rows(model, node, filter) }}
        group by {{ expressions | join(', ') }}
        having count(*) > 1
    {% else %}
        {#
          A key in the window may repeat one from any other day. `is not distinct from` cannot be hashed, so whole
          keys go through a plain semi-join, and keys with a NULL part are left to group by, where NULLs are equal.
        #}
        {% set all_keys %}
            select {{ key_columns }}, case when ({{ filter }}) then 1 else 0 end as metadag_in_window
            from {{ metadag._tested_rows(model, node) }}
        {% endset %}
        select {{ names | join(', ') }}, count(*) as n_records
        from (
            select * from ({{ all_keys }}) as all_keys
            where exists (
                select 1
                from (select {{ key_columns }} from {{ metadag._tested_rows(model, node, filter) }}) as window_keys
                where {% for name in names %}window_keys.{{ name }} = all_keys.{{ name }}{{ ' and ' if not loop.last }}{% endfor %}
            )
            union all
            select * from ({{ all_keys }}) as all_keys
            where {{ names | join(' is null or ') }} is null
        ) as candidates
        group by {{ names | join(', ') }}
        having count(*) > 1 and max(metadag_in_window) = 1
    {% endif %}
{% endmacro %}


{% macro _key_parts(node, unique_key) %}
    {% set key, label = metadag._first_given([
        (unique_key, node.name ~ ': the argument unique_key'),
        (metadag._meta(node).get('unique_key'), node.name ~ ': meta.unique_key'),
        (node.config.get('unique_key'), node.name ~ ': the config unique_key'),
    ]) %}
    {% if key is string and modules.re.fullmatch('[\\w$",\\s]+', key) %}
        {% set key = key.split(',') %}
    {% endif %}

    {% set parts = [] %}
    {% for entry in metadag._parse_names(key, label) %}
        {% set sql = metadag._column_or_expression(entry) %}
        {% do parts.append({'sql': sql, 'name': sql if metadag._is_column_name(entry) else 'key_part_' ~ loop.index}) %}
    {% else %}
        {% do metadag._fail(node.name ~ ': unique_key_meta found no key. Set meta.unique_key to a column or a list of columns.') %}
    {% endfor %}
    {{ return(parts | unique(case_sensitive=true, attribute='sql') | list) }}
{% endmacro %}
