"""Which trigger rule a task gets, given the one that the user asked for."""

from dataclasses import dataclass

from airflow.sdk import TriggerRule

from metadag.errors import InputError

STOP_AT_A_FAILURE = ("all_success", "none_failed", "none_failed_min_one_success")
"""The rules that wait for every upstream task, and start none after a failure."""


@dataclass(frozen=True)
class AskedRule:
    """A `trigger_rule`, and where the user wrote it."""

    name: str = "all_success"
    place: str = "Airflow's defaults"
    is_of_node: bool = False
    """It stands in the meta of the node that the task builds or tests."""

    def __post_init__(self) -> None:
        if self.name not in [rule.value for rule in TriggerRule]:
            raise InputError(
                f"The trigger_rule {self.name} in {self.place} is not one of Airflow's. "
                f"Use one of {', '.join(STOP_AT_A_FAILURE)}."
            )

    def after_dbt_tasks(self, task_id: str, after_batches: bool, within_node: bool) -> str:
        """The rule of a task that follows others of the project. `within_node` if those are its own node's."""
        if self.name in STOP_AT_A_FAILURE and self.name != "all_success":
            return self.name
        # A node's own rule says when the node starts, and its first task has taken it.
        if self.name != "all_success" and not (within_node and self.is_of_node):
            raise InputError(
                f"The trigger_rule {self.name} in {self.place} would let {task_id} start although a build or test "
                f"before it has not succeeded. Use one of {', '.join(STOP_AT_A_FAILURE)}, or give the rule to a task "
                "of your own before a MetaTaskGroup. For a model that must not wait for tests, set "
                "meta.wait_for_tests to none."
            )
        # A mapped task with no batches is skipped, and its plan is always upstream too. So this rule goes on after
        # zero batches, stops at any failure, and still passes on a skip that comes from outside.
        return "none_failed_min_one_success" if after_batches else "all_success"
