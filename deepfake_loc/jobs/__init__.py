"""Runs jobs on clips in persistent worker processes, which can be killed at any time."""
