"""In the DAG of a random project, every test stands between its model and each child that waits for it."""

import json
import random
from graphlib import TopologicalSorter

import pytest
from cosmos import ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import SourceRenderingBehavior
from cosmos.constants import TestBehavior as Behavior

from metadag import MetaDag
from support.manifests import batched, data_test, manifest, node


def reach(start, step):
    """Everything that `step` leads to, without `start` itself unless a path returns to it."""
    seen, queue = set(), [start]
    while queue:
        new = set(step(queue.pop())) - seen
        seen |= new
        queue += new
    return seen


class RandomProject:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        nodes = [node("raw.a", resource="source"), node("raw.b", resource="source"), node("codes", resource="seed")]
        tests = []
        for index in range(dice.randint(4, 14)):
            parents, name = dice.sample(nodes, dice.randint(1, 3)), f"m{index}"
            on_time = [test["name"] for test in tests if test["depends_on"]["nodes"] and test["config"]["enabled"]]
            names = [parent["name"] for parent in parents] + on_time
            meta = {"wait_for_tests": dice.choice(["all"] * 4 + ["none", dice.sample(names, min(2, len(names)))])}
            kind = dice.choice(["batched", "batched", "table", "view", "ephemeral"])
            made = (
                batched(name, parents, meta=meta)
                if kind == "batched"
                else node(name, parents, materialized=kind, meta=meta)
            )
            nodes.append(made)
            for _ in range(dice.randint(0, 2)):
                read = dice.sample(nodes, dice.choice([0, 1, 1, 1, 1, 2, 2, 3]))
                generic = dice.choice([None, "relationships"]) if read else None
                tests.append(data_test(f"t{len(tests)}", read, generic, enabled=dice.random() > 0.1))
        self.manifest = manifest(*nodes, *(test for test in tests if test["config"]["enabled"]))
        self.nodes = {made["unique_id"]: made for made in nodes}
        self.tests = {test["unique_id"]: test for test in tests if test["config"]["enabled"]}

    def parents(self, id):
        return {**self.nodes, **self.tests}[id]["depends_on"]["nodes"]

    def subjects(self, test):
        parents = self.parents(test)
        return [id for id in parents if not any(id in reach(other, self.parents) for other in parents)]

    def waits(self, child, test):
        choice = self.nodes[child]["config"]["meta"].get("wait_for_tests", "all")
        read = [self.nodes[id]["name"] for id in self.subjects(test) if id in self.parents(child)]
        return (
            bool(read)
            if choice == "all"
            else choice != "none" and bool({self.tests[test]["name"], *read} & set(choice))
        )


def render(project, folder):
    dice = project.dice
    (folder / "manifest.json").write_text(json.dumps(project.manifest))
    (folder / "dbt_project.yml").write_text("name: p")
    (folder / "profiles.yml").touch()
    (folder / "models").mkdir()
    return MetaDag(
        dag_id="random",
        project_config=ProjectConfig(folder, manifest_path=folder / "manifest.json"),
        profile_config=ProfileConfig("p", "dev", profiles_yml_filepath=folder / "profiles.yml"),
        render_config=RenderConfig(
            test_behavior=dice.choice([Behavior.AFTER_EACH] * 3 + [Behavior.BUILD]),
            should_detach_multiple_parents_tests=dice.random() < 0.3,
            source_rendering_behavior=dice.choice(list(SourceRenderingBehavior)),
        ),
    )


def spec(task):
    return task.partial_kwargs["spec"] if task.is_mapped else getattr(task, "spec", None)


def tasks_that_test(dag, project, test):
    """By the rule that the operators follow when they run."""
    for task in dag.tasks:
        its = spec(task)
        if not its or not (its.step.then_test or type(task).__name__ == "MetaTestOperator"):
            continue
        if its.step.test == test or (
            not its.step.test and test not in its.scope.tests_apart and its.step.node in project.subjects(test)
        ):
            yield task


@pytest.mark.parametrize("seed", range(150))
def test_each_test_runs_once_after_what_it_reads_and_before_whoever_waits(seed, tmp_path):
    project = RandomProject(seed)
    dag = render(project, tmp_path)
    TopologicalSorter({task.task_id: task.upstream_task_ids for task in dag.tasks}).prepare()
    above = {task.task_id: reach(task.task_id, lambda id: dag.get_task(id).upstream_task_ids) for task in dag.tasks}
    builders = {id: set() for id in project.nodes}
    for task in dag.tasks:
        if spec(task) and spec(task).step.node and type(task).__name__ != "MetaTestOperator":
            builders[spec(task).step.node].add(task.task_id)

    for id, tasks in builders.items():
        for ancestor in reach(id, project.parents):
            assert all(builders[ancestor] <= above[task] for task in tasks), f"{id} may run before {ancestor}"
    for test in project.tests:
        (tester,) = [task.task_id for task in tasks_that_test(dag, project, test)]
        for read in reach(test, project.parents):
            assert builders[read] <= above[tester] | {tester}, f"{test} may run before {read}"
        for child in (child for child in project.nodes if project.waits(child, test)):
            # Of two crossed tests, one needs the child of the other's parent, so it cannot also precede it.
            is_crossed = len(project.subjects(test)) > 1 and builders[child] <= above[tester]
            assert is_crossed or all(tester in above[task] for task in builders[child]), f"{child} passes {test}"
