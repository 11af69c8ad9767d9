"""From a dbt manifest to typed nodes, meta and rules."""
