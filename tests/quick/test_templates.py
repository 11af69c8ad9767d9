"""Which edits are a change of code, and which code is sure to repeat itself."""

import pytest

from metadag.project.code_parts import CodeParts, Surroundings
from support.manifests import manifest, node

A = "{{ ref('a') }}"


def code(sql, vars=None, **config):
    return CodeParts(made := node("m", sql=sql, **config), manifest(made), Surroundings(vars or {}, {"name": "dev"}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("select a,b from t", "-- Why.\r\nselect a , /* it's */ b\n\tfrom t {# so #} -- end"),
        (f"select * from {A}", "{{ config(tags=['x']) }}\nselect * from {{ref( 'a' )}}"),
    ],
)
def test_these_are_the_same(one, other):
    assert code(one).parts() == code(other).parts()


@pytest.mark.parametrize(
    ("text", "one", "other"),
    [
        ("select '%s'", "a  b", "a b"),
        ("select '-- %s'", "a", "b"),
        ('select 1 as "%s"', "a, b", "a,b"),
        ("select $x$ -- %s $x$", "a", "b"),
        ("select 'it\\'s -- %s'", "a", "b"),
        (f"/* don't use {A} */ select concat_ws('%s', a, b)", ", ", ","),
        (f"/* don't use {A} */ select '--' as x, a * %s", "2", "3"),
        ("{%% if a %%} -- no {%% else %%} select %s {%% endif %%}", "1", "2"),
        ("select {{ f('%s') }}", "a  b", "a b"),
        ("select 1 -%s-1", " ", ""),
        ("select {{ a }}%s_b", " ", ""),
    ],
)
def test_these_differ(text, one, other):
    assert code(text % one).parts() != code(text % other).parts()


def test_a_var_with_the_name_of_the_window_counts_where_there_is_none():
    def differs(materialized):
        sql = "select '{{ var('start_date') }}'"
        return len({str(code(sql, {"start_date": day}, materialized=materialized).parts()) for day in "ab"}) == 2

    assert (differs("table"), differs("incremental")) == (True, False)
    assert "target.name" in code("select '{{ target['name'] }}'").parts().values()


@pytest.mark.parametrize(
    "sql",
    [
        f"with x as (select a, b from {A}), y as materialized (select * from x) select * from y, x join {A} z on a",
        f"select extract(day from d), a is distinct from b, trim(both ' ' from t) from {A} order by 1, 2",
        f"select * from {A}, lateral unnest(tags) as tag, (values (1, 2)) as v, generate_series(1, 3) where f(a, b)",
        f"select * from (select a, b from {A} union all select 1, 2) as u -- from raw.x",
        f"with recursive n as (select 1 union all select i + 1 from n) select 'from x' from n join {A} on f(a, b)",
        f"select '{'ab' * 100_000}' from {A}",
    ],
    ids=range(6),
)
def test_this_is_repeatable(sql):
    assert code(sql).is_repeatable()


@pytest.mark.parametrize(
    "sql",
    [
        f"with x as (select * from {A}) select * from x, raw.rates",
        f"select * from {A} a, rates r",
        f'select * from {A} join {A} using (id), "raw"."rates"',
        "select * from {{ var('table') }}",
        "select * from {{ target.schema }}.rates",
        "select * from read_parquet('x')",
        "select * from 'x.csv'",
        "with orders as (select * from orders) select * from orders",
        f"select * from (raw.a cross join {A})",
        f"select (select max(x) from rates) from {A}",
        f"select * from {A} using sample 10%",
        "select a like 'x' escape '\\' from\n  raw.x",
        f"select '{{{{ env_var(name) }}}}' from {A}",
    ],
)
def test_this_is_not(sql):
    assert not code(sql).is_repeatable()
