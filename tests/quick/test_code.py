import pytest

from metadag.project.code import Code

FILTER = "select 1 where {{ var('start_date') }}"
MACROS = {
    "plain": ("{{ return([column]) }}", []),
    "wraps_plain": ("{{ return(plain(column)) }}", ["plain"]),
    "reads_var": ("{{ return(var(column)) }}", []),
    "wraps_var": ("{{ return(reads_var(column)) }}", ["reads_var"]),
    "bound": ("{{ return(metadag.window_start()) }}", []),
}


def parses_window(head):
    macros = {
        f"macro.lab.{name}": {"macro_sql": sql, "depends_on": {"macros": [f"macro.lab.{id}" for id in calls]}}
        for name, (sql, calls) in MACROS.items()
    }
    node = {"raw_code": head + FILTER, "resource_type": "model", "config": {}, "depends_on": {"macros": list(macros)}}
    return Code(node, macros).parses_window()


@pytest.mark.parametrize(
    "head",
    [
        "{{ config(alias='a') }}",
        "{{ config(alias=var('alias', env_var('ALIAS')), enabled=target.name == 'prod') }}",
        "{{ config(indexes=wraps_plain('date')) }}",
        "{% if target.type == 'postgres' %}{{ config(unlogged=true) }}{% endif %}",
    ],
)
def test_config_that_cannot_read_the_window_keeps_the_saved_parse(head):
    assert not parses_window(head)


@pytest.mark.parametrize(
    "head",
    [
        "{{ config(alias=var('start_date')) }}",
        "{{ config(alias=var('alias', var('days_max'))) }}",
        "{{ config(alias=var('start' ~ '_date')) }}",
        "{{ config(alias=plain(var)) }}",
        "{{ config(alias=wraps_var('start_date')) }}",
        "{{ config(alias=bound()) }}",
        "{{ config(alias=metadag.window_end()) }}",
        "{% set day = var('start_date') %}{{ config(alias=day) }}",
        "{% set target = var('start_date') %}{{ config(alias=target) }}",
        "{% macro plain() %}{{ var('days_max') }}{% endmacro %}{{ config(alias=plain()) }}",
        "{% if var('days_max') > 1 %}{{ config(unlogged=true) }}{% endif %}",
        "{% if false %}{% elif var('days_max') > 1 %}{% else %}{{ config(unlogged=true) }}{% endif %}",
        "{% if is_incremental() %}{{ config(unlogged=true) }}{% endif %}",
    ],
)
def test_config_that_might_read_the_window_is_parsed_for_each_batch(head):
    assert parses_window(head)
