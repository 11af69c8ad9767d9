"""One parse of a DAG folder. Run as a program, with its orders as JSON on standard input."""

import json
import sys
from pathlib import Path
from typing import Any

from metadag.airflow import airflow_private
from metadag.errors import MetadagError
from metadag.integrity import rules
from metadag.integrity.renderings import find_renderings


def survey(folder: Path, checks: dict[str, Any] | None) -> dict[str, Any]:
    """The folder's serialized DAGs by id, and its problems by check. With `checks` None, no rule is applied."""
    loaded, import_errors = airflow_private.parse_folder(folder)
    problems: dict[str, list[str]] = {"imports": [], "no_cycle": []}
    for file, error in sorted(import_errors.items()):
        check = "no_cycle" if "Cycle detected in" in error else "imports"
        problems[check].append(f"{file} does not load:\n{error.strip()}")
    dags = {}
    for id, dag in sorted(loaded.items()):
        try:
            dags[id] = airflow_private.serialized(dag)
        except Exception as error:
            problems["imports"].append(f"Airflow cannot serialize the DAG {id}: {error}")
    if checks is not None:
        try:
            renderings = [rendering for id in dags for rendering in find_renderings(loaded[id])]
        except MetadagError as error:
            problems["imports"].append(str(error))
        else:
            if not renderings and not import_errors:
                problems["imports"].append(f"No DAG in {folder} is a MetaDag or holds a MetaTaskGroup with tasks.")
            problems["batches_mapped"] = list(rules.unmapped_models(renderings, loaded.values(), checks["ignore"]))
            problems["tests_run"] = list(rules.idle_tests(renderings, checks["ignore"]))
            problems["tests_gate"] = list(rules.open_gates(renderings))
    return {"dags": dags, "problems": problems}


if __name__ == "__main__":
    given = json.load(sys.stdin)
    # The DAG files can import whatever the tests can, such as `include` in an Astro project.
    sys.path += [entry for entry in given["path"] if entry not in sys.path]
    Path(given["report"]).write_text(json.dumps(survey(Path(given["folder"]), given["checks"])))
