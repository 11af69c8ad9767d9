"""Invoking dbt. Its own venv may import all of this but `process`, so nothing else here needs another library."""
