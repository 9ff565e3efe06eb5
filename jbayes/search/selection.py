"""`jb.select`: how many components?"""

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.fitting.result import Fit, merit, refuse_shares
from jbayes.latent.model import Model
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.status import Status
from jbayes.numerics.struct import Struct
from jbayes.search.plan import fit, plan_fit


class Selection(Struct):
    """One fit for each size. It prints as a table, and `selection[3]` is the fit of size 3."""

    fits: tuple[Fit, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(fit.model.size for fit in self.fits)

    @property
    def best_size(self) -> Array:
        """The size of lowest BIC, with no credit for the spikes of collapsed components.

        Under `vmap` there is one for each member. It is -1 where no size has a BIC.
        """
        return _best_size(self.fits)

    @property
    def best(self) -> Fit:
        """The fit of `best_size`."""
        if not self._is_single:
            raise ValueError(
                "under jit or vmap the best fit has no one shape: read .best_size, and .fits or "
                "selection[size] for the fits"
            )
        if (size := int(self.best_size)) < 0:
            raise ValueError("no size has a BIC: every fit failed, or the data are a single row")
        return self[size]

    @property
    def _is_single(self) -> bool:
        return not is_traced(self) and not np.ndim(self.fits[0].status)

    @property
    def table(self) -> dict[str, list]:
        """The printed columns, as `pandas.DataFrame` takes them."""
        names = np.vectorize(lambda status: Status(status).name)
        columns = {
            "log_likelihood": [fit.log_likelihood for fit in self.fits],
            "parameters": [fit.num_parameters for fit in self.fits],
            "aic": [fit.aic for fit in self.fits],
            "bic": [fit.bic for fit in self.fits],
            "status": names(np.array([fit.status for fit in self.fits])),
            "reached": [fit.times_reached for fit in self.fits],
        }
        lists = {name: np.asarray(column).tolist() for name, column in columns.items()}
        return {"size": list(self.sizes)} | lists

    def __getitem__(self, size: int) -> Fit:
        return dict(zip(self.sizes, self.fits, strict=True))[size]

    def __repr__(self) -> str:
        if not self._is_single:
            return f"Selection(sizes={self.sizes}, best_size={self.best_size})"
        lines = ["size  log-likelihood  parameters         AIC         BIC  status      reached"]
        best = int(self.best_size)
        for found, row in zip(self.fits, zip(*self.table.values(), strict=True), strict=True):
            line = "{:4}  {:14.3f}  {:10}  {:10.2f}  {:10.2f}  {:10}  {}".format(*row)
            lines.append(
                f"{line} of {len(found.restart_log_likelihoods)}" + "  <- best" * (row[0] == best)
            )
        return "\n".join(lines)


@jax.jit
def _best_size(fits: tuple[Fit, ...]) -> Array:
    scores = jnp.stack([fit.bic + 2 * (fit.objective - merit(fit, fit.num_rows)) for fit in fits])
    scores = jnp.where(jnp.isnan(scores), jnp.inf, scores)
    sizes = jnp.asarray([fit.model.size for fit in fits])
    return jnp.where(scores.min(axis=0) < jnp.inf, sizes[scores.argmin(axis=0)], -1)


def select(key: Array, model: Model, x: Any, sizes: Iterable[int], **options: Any) -> Selection:
    """Run `jb.fit` with these `options` for each number of components.

    On small data, all sizes share the compiled program of the largest.

    >>> model, counts = jb.Mixture(jb.Poisson()), jb.datasets.earthquakes()
    >>> print(jb.select(jax.random.key(0), model, counts, [1, 2]).best.model.size)
    2
    """
    sizes = list(dict.fromkeys(map(operator.index, sizes)))
    if min(sizes, default=0) < 1:
        raise ValueError(f"sizes is {sizes}: give at least one, each at least 1")
    if model.sizes() and sizes != [model.size]:
        raise ValueError(f"{', '.join(model.sizes())} would not fit every size: leave them unset")
    refuse_shares(options.get("sample_weight"))
    sized = {size: model.replace(**{model.size_field: size}) for size in sizes}
    job, named = plan_fit(key, sized[max(sizes)], x, **options)
    if not job.can_leave_components_empty():
        return Selection(tuple(fit(key, sized[k], x, **options) for k in sizes))
    jobs = (job.replace(active=np.arange(max(sizes)) < k) for k in sizes)
    fits = (job.fit(named) for job in jobs)
    return Selection(
        tuple(f.replace(model=f.model.first(k)) for k, f in zip(sizes, fits, strict=True))
    )
