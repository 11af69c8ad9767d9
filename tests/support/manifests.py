"""Manifests made without dbt, with the fields that metadag and Cosmos read."""

WINDOWED_SQL = "select * from t where {{ metadag.incremental_date_condition() }}"


def node(name, parents=(), resource="model", sql="select 1", **config):
    """`parents` are other nodes."""
    defaults = {"model": "table", "source": None}
    return {
        "unique_id": f"{resource}.p.{name}",
        "name": name.rpartition(".")[2] if resource == "source" else name,
        "resource_type": resource,
        "package_name": "p",
        "fqn": ["p", name],
        "original_file_path": f"models/{name}.sql",
        "raw_code": sql,
        "depends_on": {"nodes": [parent["unique_id"] for parent in parents], "macros": []},
        "config": {"materialized": defaults.get(resource, resource), "meta": {}, **config},
    }


def batched(name, parents=(), sql=WINDOWED_SQL, meta=None, config=None, **incrementality):
    meta = {"incrementality": {"start_date": "2024-01-01", **incrementality}, **(meta or {})}
    config = {"incremental_strategy": "replace_window", **(config or {})}
    return node(name, parents, sql=sql, materialized="incremental", meta=meta, **config)


def data_test(name, parents, generic=None, **config):
    """A `generic` test, such as `metadag.row_conditions`, is attached to its first parent."""
    made = node(name, parents, "test", **config)
    if generic:
        namespace, _, kind = generic.rpartition(".")
        made["test_metadata"] = {"namespace": namespace or None, "name": kind, "kwargs": {}}
        made["attached_node"] = parents[0]["unique_id"]
    return made


def manifest(*nodes, adapter="postgres", macros=None):
    return {
        "metadata": {"dbt_version": "1.11.0", "project_name": "p", "adapter_type": adapter},
        "nodes": {made["unique_id"]: made for made in nodes if made["resource_type"] != "source"},
        "sources": {made["unique_id"]: made for made in nodes if made["resource_type"] == "source"},
        "macros": macros or {},
    }
