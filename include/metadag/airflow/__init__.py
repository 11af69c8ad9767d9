"""The DAG, its operators and the trigger form."""
