"""What the released code gave, as files in golden/. The script `record` writes them."""

import json
import os
from pathlib import Path

GOLDEN = Path(__file__).with_name("golden")
RECORDING = bool(os.environ.get("METADAG_RECORD"))
# Sentences for people may be reworded.
PROSE = ("cause", "message")


def released(name, found=None):
    """The content of golden/<name>.json. While recording, `found` is written there first."""
    file = GOLDEN / f"{name}.json"
    if RECORDING and found is not None:
        file.write_text(_layout(found) + "\n")
    return json.loads(file.read_text())


def assert_as_released(name, found):
    """Mappings may have gained keys. All else must be equal."""
    old = released(name, found)
    assert fields_of(old, json.loads(json.dumps(found))) == fields_of(old, old)


def fields_of(old, new):
    """`new` without the keys that `old` lacks, and with only the type of its sentences."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {k: type(v) if k in PROSE else fields_of(old[k], v) for k, v in new.items() if k in old}
    if isinstance(old, list) and isinstance(new, list):
        return [*map(fields_of, old, new), *new[len(old) :]]
    return new


def _layout(value, indent=""):
    """JSON with each small value on one line, so that a diff can be read."""
    inner = f"{indent}  "
    if len(line := json.dumps(value)) < 160 or not isinstance(value, dict | list):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    items = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"
