import shutil
import subprocess
from datetime import date

import yaml

from support.plain_dbt import PACKAGE


def test_it_installs_by_git_url_and_subdirectory(project, db, tmp_path_factory, monkeypatch):
    repository = tmp_path_factory.mktemp("repository")
    shutil.copytree(PACKAGE, repository / "dbt" / "metadag")
    git = ["git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v0.1.0"]:
        subprocess.run([*git, *command], check=True, capture_output=True)
    (project.root / "dbt_packages" / "metadag").unlink()
    package = {"git": repository.as_uri(), "subdirectory": "dbt/metadag", "revision": "v0.1.0"}
    project.write("packages.yml", yaml.safe_dump({"packages": [package]}))
    project.batched("events", "select {{ metadag.window_start() }} as date", {"start_date": "2023-06-01"})

    # `dbt deps` changes the working directory and does not change it back.
    monkeypatch.chdir(project.root)
    project.call(["deps"])
    project.succeed("run")
    assert db.value("select date from analytics.events") == date(2023, 6, 1)


def test_every_macro_is_documented_with_its_real_arguments(project):
    project.write("dbt_project.yml", "{name: tiny, profile: tiny, flags: {validate_macro_args: true}}")
    manifest, events = project.call(["parse"])
    macros = [macro for macro in manifest.macros.values() if macro.package_name == "metadag"]
    assert len(macros) > 13
    assert [macro.name for macro in macros if not macro.description] == []
    assert [event.msg for event in events if event.level == "warn"] == []
