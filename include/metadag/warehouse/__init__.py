"""Invoking dbt, and storing the ledger through its adapter."""
