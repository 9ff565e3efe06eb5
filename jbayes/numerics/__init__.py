"""Pytrees, checks, special functions and log-space arithmetic."""
