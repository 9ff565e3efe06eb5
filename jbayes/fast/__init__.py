"""Faster ways to the same numbers, and the one place that chooses among them: `route.py`."""
