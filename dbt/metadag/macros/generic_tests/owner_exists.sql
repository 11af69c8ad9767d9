{% test owner_exists(model, to=none, field='owner') %}
    {{ return(adapter.dispatch('test_owner_exists', 'metadag')(model, to, field)) }}
{% endtest %}


{% macro default__test_owner_exists(model, to, field) %}
    {% if not execute %}
        {{ return('') }}
    {% endif %}
    {% set node = metadag._tested_node() %}
    {% if not metadag._given(to) %}
        {% do metadag._fail(node.name ~ ": owner_exists needs the table of owners. Give it the argument to: ref('owners').") %}
    {% endif %}
    {% set field = metadag._parse_column(field, node.name ~ ': the argument field', 'owner') %}
    {% set owner = metadag._meta(node).get('owner') %}
    {% set owners = metadag._parse_names(owner | string if owner is number else owner, node.name ~ ': meta.owner') %}

    {% if owners %}
        select unknown_owner
        from ({{ metadag._text_rows('unknown_owner', owners) }}) as declared
        where not exists (
            select 1
            from (select {{ field }} as known_owner from {{ to }}) as known
            where cast(known.known_owner as {{ dbt.type_string() }}) = declared.unknown_owner
        )
    {% else %}
        {{ metadag._text_rows('unknown_owner', ['(meta.owner is not set)']) }}
    {% endif %}
{% endmacro %}
