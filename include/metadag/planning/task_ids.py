"""The ids of the tasks that do a graph's steps. They are Cosmos's, and the same with and without Airflow."""

import hashlib
import re
from collections.abc import Callable

from metadag.planning.steps import Action, Step, StepGraph

_LONGEST_ID = 150


def legal_id(name: str, identity: str, is_taken: Callable[[str], bool]) -> str:
    """The name itself if Airflow takes it and it is free; else one that is, and is the same on every parse."""
    clean = re.sub(r"[^\w.-]", "_", name)[:_LONGEST_ID]
    if clean == name and not is_taken(name):
        return name
    return f"{clean}_{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def task_name(graph: StepGraph, step: Step) -> str:
    """The id within the step's task group, under Cosmos's default options."""
    if step.action is Action.ALERT:
        return "metadag_alerts"
    if step.test or not step.node:
        return f"{graph.project.tests[step.test or ''].name}_test"
    node = graph.project.nodes[step.node]
    own = "run" if node.resource == "model" else node.resource
    name = {Action.PLAN: "plan", Action.TEST: "test", Action.WAIT: "wait"}.get(step.action, own)
    if node.id in graph.groups:
        return name
    kind = "_source" if node.resource == "source" and step.action is Action.TEST else ""
    return f"{node.name.replace('.', '_')}{kind}_{name}"


def task_ids(graph: StepGraph) -> dict[Step, str]:
    """Each step's full id, as a MetaDag with default options has it."""
    taken: set[str] = set()
    prefixes: dict[str | None, str] = {}

    def claim(prefix: str, name: str, identity: str) -> str:
        id = prefix + legal_id(name, identity, lambda name: prefix + name in taken)
        taken.add(id)
        return id

    def id_of(step: Step) -> str:
        node = None if step.test else step.node
        if node and node in graph.groups and node not in prefixes:
            prefixes[node] = claim("", graph.project.nodes[node].name.replace(".", "_"), node) + "."
        return claim(prefixes.get(node, ""), task_name(graph, step), step.test or node or "")

    return {step: id_of(step) for step in graph.before}
