{% materialization multi_stage_table, default %}
    {% set stages = metadag._render_stages() %}

    {% set existing_relation = load_cached_relation(this) %}
    {% set target_relation = this.incorporate(type='table') %}
    {% set intermediate_relation = make_intermediate_relation(target_relation) %}
    {% set backup_relation = make_backup_relation(target_relation, existing_relation.type if existing_relation else 'table') %}
    {% do drop_relation_if_exists(load_cached_relation(intermediate_relation)) %}
    {% do drop_relation_if_exists(load_cached_relation(backup_relation)) %}

    {{ run_hooks(pre_hooks, inside_transaction=false) }}
    {{ run_hooks(pre_hooks, inside_transaction=true) }}

    {% for stage in stages %}
        {% do stage.update({'relation': make_temp_relation(target_relation, '__stage' ~ loop.index ~ '_')}) %}
        {% call statement('stage_' ~ loop.index) %}
            {{ get_create_table_as_sql(true, stage.relation, stage.sql) }}
        {% endcall %}
    {% endfor %}

    {% set union = metadag._union_stages(stages) %}
    {% call statement('main') %}
        {{ get_create_table_as_sql(false, intermediate_relation, union) }}
    {% endcall %}
    {% for stage in stages %}
        {% do adapter.drop_relation(stage.relation) %}
    {% endfor %}

    {# Looked up again: a view goes when a hook or another model drops what it reads. #}
    {% set existing_relation = load_cached_relation(this) %}
    {% if existing_relation %}
        {% do adapter.dispatch('prepare_for_rename', 'metadag')(existing_relation) %}
        {% do adapter.rename_relation(existing_relation, backup_relation) %}
    {% endif %}
    {% do adapter.rename_relation(intermediate_relation, target_relation) %}
    {% do create_indexes(target_relation) %}

    {{ run_hooks(post_hooks, inside_transaction=true) }}
    {% do apply_grants(
        target_relation, config.get('grants'), should_revoke=should_revoke(existing_relation, full_refresh_mode=true)
    ) %}
    {% do persist_docs(target_relation, model) %}
    {% do adapter.commit() %}

    {% do drop_relation_if_exists(backup_relation) %}
    {{ run_hooks(post_hooks, inside_transaction=false) }}

    {{ return({'relations': [target_relation]}) }}
{% endmaterialization %}


{% macro _render_stages() %}
    {% set names = metadag._meta(model).get('stages', model.config.get('stages')) %}
    {% if names is string or names is mapping or names is not sequence or not names %}
        {% do metadag._fail(
            model.name ~ ': stages is ' ~ ('missing' if names is none else names | pprint)
            ~ ". Set meta.stages to a list with at least one entry, such as ['web', 'store']."
        ) %}
    {% endif %}

    {# dbt injects ephemeral parents only into the SQL that it compiled itself. #}
    {% set ctes = model.get('extra_ctes', []) | map(attribute='sql') | join(',') %}
    {% set stages = [] %}
    {% for name in names %}
        {% do context.update({'current_stage': name}) %}
        {% set sql = render(model.raw_code) %}
        {% if not modules.re.sub('(?s)--[^\\n]*|/[*].*?[*]/', '', sql) | trim %}
            {% do metadag._fail(
                model.name ~ ': the stage "' ~ name ~ '" has no SQL. Give it a select, or take it out of stages.'
            ) %}
        {% endif %}
        {% do metadag._require_known_sources(name, sql) %}
        {% set sql = 'with' ~ ctes ~ '\nselect * from (\n' ~ sql ~ '\n) as stage' if ctes else sql %}
        {% do stages.append({'name': name, 'sql': sql}) %}
    {% endfor %}
    {% do context.pop('current_stage') %}
    {{ return(stages) }}
{% endmacro %}


{% macro _require_known_sources(stage, sql) %}
    {# dbt itself refuses a ref() that parsing did not see, but lets such a source() pass with no edge in the graph. #}
    {% set known = [] %}
    {% for unique_id in model.depends_on.nodes %}
        {% do known.append((graph.sources.get(unique_id) or graph.nodes.get(unique_id, {})).get('relation_name')) %}
    {% endfor %}
    {% for table in graph.sources.values() if table.relation_name not in known %}
        {% if modules.re.search(modules.re.escape(table.relation_name) ~ '(?!\\w)', sql) %}
            {% do metadag._fail(
                model.name ~ ': the stage "' ~ stage ~ '" reads a source that dbt does not know as a dependency.'
                ~ " Add this line to the top of the model: -- depends_on: {{ source('"
                ~ table.source_name ~ "', '" ~ table.name ~ "') }}"
            ) %}
        {% endif %}
    {% endfor %}
{% endmacro %}


{% macro _union_stages(stages) %}
    {% set columns = adapter.get_columns_in_relation(stages[0].relation) | map(attribute='name') | list %}
    {% for stage in stages[1:] %}
        {% set own = adapter.get_columns_in_relation(stage.relation) | map(attribute='name') | list %}
        {% if own | sort != columns | sort %}
            {% do metadag._fail(
                model.name ~ ': the stage "' ~ stage.name ~ '" has the columns ' ~ own | join(', ') ~ ', but "'
                ~ stages[0].name ~ '" has ' ~ columns | join(', ') ~ '. Give every stage the same columns.'
            ) %}
        {% endif %}
    {% endfor %}

    {% for stage in stages %}
        select {{ get_quoted_csv(columns) }} from {{ stage.relation }}
        {{ 'union all' if not loop.last }}
    {% endfor %}
{% endmacro %}


{% macro default__prepare_for_rename(relation) %}
{% endmacro %}


{% macro duckdb__prepare_for_rename(relation) %}
    {# DuckDB does not rename a table that has indexes. #}
    {% do drop_indexes_on_relation(relation) %}
{% endmacro %}
