"""Restaurants as compiled loops over the customers."""

import numba
import numpy as np

from benchmarks.case import Trial
from benchmarks.restaurants import DRAWS, Restaurant


@numba.njit
def _urn(uniforms: np.ndarray, concentration: float, discount: float) -> np.ndarray:
    """The textbook urn: walk along the tables, of which the first tend to be the largest."""
    tables = np.empty(len(uniforms), np.int32)
    weights = np.empty(len(uniforms))
    count = 0
    for i, u in enumerate(uniforms):
        rest = u * (i + concentration) - (concentration + discount * count)
        if rest < 0:
            tables[i], weights[count] = count, 1 - discount
            count += 1
            continue
        table = 0
        while table < count - 1 and rest >= weights[table]:
            rest -= weights[table]
            table += 1
        tables[i] = table
        weights[table] += 1
    return tables


@numba.njit
def _copying(uniforms: np.ndarray, concentration: float, discount: float) -> np.ndarray:
    """Copy an earlier customer who opened no table, pick any table, or open one."""
    tables = np.empty(len(uniforms), np.int32)
    joined = np.empty(len(uniforms), np.int32)
    count = 0
    for i, u in enumerate(uniforms):
        joiners = i - count
        spot = u * (i + concentration)
        if spot < joiners:
            tables[i] = joined[int(spot)]
        else:
            tables[i] = min(int((spot - joiners) / (1 - discount)), count)
        joined[joiners] = tables[i]
        count += tables[i] == count
    return tables


def seat(problem: Restaurant, copying: bool = False) -> Trial:
    def draw(seed: int) -> np.ndarray:
        uniforms = np.random.default_rng(seed).random(problem.customers)
        return (_copying if copying else _urn)(uniforms, problem.concentration, problem.discount)

    return Trial(lambda: [draw(seed) for seed in range(DRAWS)], problem.check)
