"""Nothing is cut short in silence."""

from support.days import built_windows, days


def test_past_airflows_limit_on_mapped_tasks_each_takes_several_batches(lab, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__MAX_MAP_LENGTH", "2")
    lab.batched("a", days_max=1)
    lab.load(last="2024-01-05")
    assert lab.run("2024-01-06").built == {"a": [days(1, 3), days(4, 5)]}
    assert sorted(built_windows(lab, "a")) == [days(day) for day in range(1, 6)]
    assert lab.rows("a") == lab.source_rows


def test_too_many_batches_or_hours_are_refused_before_any_write(lab):
    lab.batched("a", days_max=1, start_date="1990-01-01")
    ended = lab.run()
    assert ended.failed == ["a.plan"]
    assert "more than 10,000 batches for 1990-01-01..2024-01-10. Raise meta.incrementality.days_max" in ended.log

    lab.batched("a", grain="hour", start_date="1990-01-01")
    ended = lab.run()
    assert ended.failed == ["a.plan"]
    assert "more than 200,000 hours. Move meta.incrementality.start_date in models/a" in ended.log
    assert not lab.exists("a")


def test_dates_are_clipped_to_each_model_and_refused_if_none_can_build_them(lab):
    lab.batched("early", end_date="2024-01-04")
    lab.batched("late", start_date="2024-01-08")
    lab.load()
    dag = lab.dag()
    ended = lab.run(dag=dag, start_date="2024-01-03", end_date="2024-01-20")
    assert (ended.state, ended.built) == ("success", {"early": [days(3, 4)], "late": [days(8, 10)]})

    ended = lab.run(dag=dag, date="2024-01-06")
    assert (ended.failed, ended.built) == (["early.plan", "late.plan"], {})
    assert f"No selected model can build {days(6)}. Choose among the days that are due (early: " in ended.log
