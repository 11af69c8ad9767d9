"""Models whose days depend on the order in which they are built."""

import pytest

from support.days import FRAGILE, built_windows, days, spoil
from support.lab import COPY, RAW

pytestmark = pytest.mark.without_airflow

TOTAL = """
    select id, date, sum(amount) over (order by date)
        {%% if is_incremental() %%}
        + coalesce((select max(amount) from %s where date < {{ metadag.window_start() }}), 0)
        {%% endif %%} as amount
    from {{ source('raw', 'events') }} where {{ metadag.incremental_date_condition() }}
"""


def amounts(lab):
    return [amount for *_, amount in lab.rows("a")]


AT_COMPILE_TIME = """
    (select {{ metadag.select_first_value(
        'select max(amount) from ' ~ this ~ ' where date < ' ~ metadag.window_start(), 0
    ) or 0 }} as amount, date '2000-01-01' as date) as known
"""


@pytest.mark.parametrize(
    "itself", ["{{ this }}", "{{ own_table() }}", AT_COMPILE_TIME], ids=["plain", "macro", "query"]
)
def test_a_model_that_reads_its_own_table_is_ordered(lab, itself):
    lab.write("macros/own.sql", "{% macro own_table() %}{{ this.schema }}.{{ this.name }}{% endmacro %}")
    lab.batched("a", sql=TOTAL % itself, days_max=2)
    lab.load(last="2024-01-06")
    dag = lab.dag()
    lab.run("2024-01-07", dag, start_date="2024-01-05")
    assert lab.run("2024-01-07", dag).state == "success"
    assert amounts(lab) == [1, 2, 3, 4, 5, 6]

    spoil(lab, 2, amount=11)
    assert lab.run("2024-01-07", dag, date="2024-01-02").state == "success"
    assert amounts(lab) == [1, 12, 13, 14, 15, 16]
    assert lab.plan("2024-01-07") == {}


def test_ordered_false_and_a_mere_mention_of_the_table_leave_later_days_alone(lab):
    lab.batched("a", sql=TOTAL % "{{ this }}", ordered=False)
    lab.batched("b", sql="-- from {{ this }}\n" + COPY.format(RAW).replace(" from", ", '{{ this }}' as name from", 1))
    lab.load(last="2024-01-03")
    dag = lab.dag()
    lab.run("2024-01-04", dag)
    lab.run("2024-01-04", dag, date="2024-01-01")
    assert built_windows(lab, "a") == built_windows(lab, "b") == [days(1, 3), days(1)]


def test_concurrent_batches_false_builds_oldest_first_and_stops_at_a_failure(lab):
    lab.batched("a", sql=FRAGILE, days_max=1, config={"concurrent_batches": False})
    lab.load(last="2024-01-04")
    spoil(lab, 3, amount=0)
    lab.run("2024-01-05")
    assert built_windows(lab, "a") == [days(1), days(2)]
