"""How often a default fit reaches the optimum: `python -m benchmarks.optima`."""
