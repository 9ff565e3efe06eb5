"""`jb.select`: how many components?"""

import operator
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import Array

from jbayes.fitting.restarts import fit
from jbayes.fitting.result import Fit, merit
from jbayes.models.base import Model
from jbayes.numerics.status import Status
from jbayes.numerics.struct import Struct


class Selection(Struct):
    """One fit for each size. It prints as a table, and `selection[3]` is the fit of size 3."""

    fits: tuple[Fit, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(fit.model.size for fit in self.fits)

    @property
    def best(self) -> Fit:
        """The fit of lowest BIC, with no credit for the spikes of collapsed components."""
        scores = [fit.bic + 2 * (fit.objective - merit(fit)) for fit in self.fits]
        return self.fits[int(np.nan_to_num(scores, nan=np.inf).argmin())]

    @property
    def table(self) -> dict[str, list]:
        """The printed columns, as `pandas.DataFrame` takes them."""
        return {
            "size": list(self.sizes),
            "log_likelihood": [float(fit.log_likelihood) for fit in self.fits],
            "parameters": [int(fit.num_parameters) for fit in self.fits],
            "aic": [float(fit.aic) for fit in self.fits],
            "bic": [float(fit.bic) for fit in self.fits],
            "status": [Status(int(fit.status)).name for fit in self.fits],
            "reached": [int(fit.times_reached) for fit in self.fits],
        }

    def __getitem__(self, size: int) -> Fit:
        return dict(zip(self.sizes, self.fits, strict=True))[size]

    def __repr__(self) -> str:
        lines, best = (
            ["size  log-likelihood  parameters         AIC         BIC  status      reached"],
            self.best,
        )
        for found, row in zip(self.fits, zip(*self.table.values(), strict=True), strict=True):
            line = "{:4}  {:14.3f}  {:10}  {:10.2f}  {:10.2f}  {:10}  {}".format(*row)
            lines.append(
                f"{line} of {len(found.restart_log_likelihoods)}" + "  <- best" * (found is best)
            )
        return "\n".join(lines)


def select(key: Array, model: Model, x: Any, sizes: Iterable[int], **options: Any) -> Selection:
    """Run `jb.fit` with these `options` for each number of components. It runs on the host.

    >>> model, counts = jb.Mixture(jb.Poisson()), jb.datasets.earthquakes()
    >>> print(jb.select(jax.random.key(0), model, counts, [1, 2]).best.model.size)
    2
    """
    sizes = list(dict.fromkeys(map(operator.index, sizes)))
    if min(sizes, default=0) < 1:
        raise ValueError(f"sizes is {sizes}: give at least one, each at least 1")
    if model.sizes() and sizes != [model.size]:
        raise ValueError(f"{', '.join(model.sizes())} would not fit every size: leave them unset")
    sized = (model.replace(**{model.size_field: size}) for size in sizes)
    return Selection(tuple(fit(jax.random.fold_in(key, m.size), m, x, **options) for m in sized))
