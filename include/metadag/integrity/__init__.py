"""Checks a folder of DAGs, with no database."""

from metadag.integrity.folder import CHECKS, assert_integrity, find_problems

__all__ = ["CHECKS", "assert_integrity", "find_problems"]
