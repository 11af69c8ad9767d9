"""Runs the step graph on this machine, with no Airflow."""
