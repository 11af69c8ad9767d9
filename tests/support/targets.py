"""A lab whose profile has production and a developer's schema."""

import json
import uuid

from support.terminal import metadag

AS_OF = ("--as-of", "2024-01-11")


def add_targets(lab, **production):
    """`prod` is the lab's own. `dev` has a login that can only read it."""
    role, output = f"dev_{uuid.uuid4().hex[:8]}", lab.db.output()
    lab.db.run(f"create role {role} login password 'x'; grant pg_read_all_data to {role}")
    lab.db.run(f"create schema dev authorization {role}")
    outputs = {"prod": output | production, "dev": output | {"schema": "dev", "user": role, "password": "x"}}
    lab.write("profiles.yml", {"lab": {"target": "prod", "outputs": outputs}})


def everything_in(db, *schemas):
    """Each row of each table with the transaction that wrote it, and the definition of each view."""
    found = db.run(
        "select oid::regclass::text, relkind, pg_get_viewdef(oid) from pg_class "
        "where relnamespace::regnamespace::text = any(%s) and relkind in ('r', 'v') order by 1",
        list(schemas),
    )
    return {name: view or db.run(f"select xmin::text, t::text from {name} as t order by 2") for name, _, view in found}


def in_dev(lab, command, *flags):
    return metadag(lab.folder, command, "--target", "dev", "--defer-to", "prod", *AS_OF, *flags)


def diff(lab, *flags):
    done = metadag(lab.folder, "diff", "--json", *AS_OF, *flags)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["days"] or any(model["new_columns"] for model in report["models"]))
    return report
