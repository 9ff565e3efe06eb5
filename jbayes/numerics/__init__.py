"""The lowest layer: pytrees, checks, log-space arithmetic and blocked sums."""
