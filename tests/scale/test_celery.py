import subprocess
from contextlib import ExitStack, suppress

import psutil

from metadag.sandbox.postgres import free_port
from metadag.sandbox.scheduler import service
from support.lab import RAW, ref
from support.scheduler import real_scheduler, until

NAPPING = "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"


def test_a_worker_is_killed_in_mid_batch_and_the_other_finishes_the_run(lab, postgres, tmp_path):
    lab.load(last="2024-01-04")
    # The third day sleeps after its write, before its record, for as long as the alarm is set.
    lab.db.run("create table raw.alarm as select 1 as is_set")
    hook = "select pg_sleep(20) from raw.alarm where '{{ var('start_date', '') }}' = '2024-01-03'"
    config = {"post_hook": [{"sql": hook, "transaction": False}]}
    lab.batched("a", RAW, columns={"id": ["unique"]}, days_max=1, config=config)
    lab.batched("b", ref("a"))
    port = free_port()
    settings = {
        "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
        "AIRFLOW__CORE__LAZY_LOAD_PLUGINS": "False",
        "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
        "AIRFLOW__CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{port}/1",
        "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "40",
    }
    with ExitStack() as stack:
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        broker = stack.enter_context(subprocess.Popen(redis, cwd=tmp_path, stdout=subprocess.DEVNULL))
        stack.callback(broker.terminate)
        scheduler = stack.enter_context(real_scheduler(postgres, tmp_path / "airflow", settings))
        workers = {}
        for name in ("one", "two"):
            disk = tmp_path / name
            disk.mkdir()
            own = dict.fromkeys(("XDG_CACHE_HOME", "TMPDIR", "AIRFLOW__COSMOS__CACHE_DIR"), str(disk))
            flags = ("--celery-hostname", name, "--concurrency=1", "--skip-serve-logs", "--pid", str(disk / "pid"))
            env = {**scheduler.airflow.env, **own, "C_FORCE_ROOT": "1"}
            workers[name] = psutil.Process(stack.enter_context(service(disk, env, "celery", "worker", *flags)).pid)
        scheduler.deploy(lab, "default_args={'retries': 1, 'retry_delay': datetime.timedelta(seconds=1)}")
        run = scheduler.trigger(lab, as_of="2024-01-05")

        until(lambda: lab.db.value(NAPPING), "the third batch to be written")
        batch = f"/dags/{lab.dag_id}/dagRuns/{run}/taskInstances/a.run/2"
        pid = scheduler.call("GET", batch)["pid"]
        (victim,) = [w for w in workers.values() if pid in [child.pid for child in w.children(recursive=True)]]
        for process in (victim, *victim.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        lab.db.run("delete from raw.alarm")

        ended = scheduler.wait(lab, run)
        assert (ended.state, scheduler.call("GET", batch)["try_number"]) == ("success", 2), ended.log
    assert lab.rows("a") == lab.rows("b") == lab.source_rows
    assert [len(list((tmp_path / name).rglob("parse.sqlite"))) for name in workers] == [1, 1]
