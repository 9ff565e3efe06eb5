"""The infinite mixture, and draws from its posterior."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.bayes.conjugate.pair import Pair
from jbayes.bayes.conjugate.pairing import family_for
from jbayes.bayes.dp.diagnostics import effective_sample_size, rhat
from jbayes.crp.parameters import as_parameters
from jbayes.data.reading import read
from jbayes.families import Multinomial, MultivariateNormal, Normal
from jbayes.numerics.arrays import ArrayLike, as_float, is_traced, take
from jbayes.numerics.checks import require
from jbayes.numerics.host import check_count
from jbayes.numerics.status import Result, Status
from jbayes.numerics.struct import Struct, static
from jbayes.priors import Gamma, Prior


class DPMixture(Struct):
    """Rows are seated by a Chinese restaurant, and each table draws its parameters from `prior`.

    Args:
        prior: A conjugate prior from `jb.priors`. None scales a weak one to the data, and the
            posterior's `model.prior` shows it.
        concentration: A number, or a `jb.priors.Gamma` prior on it.
        discount: In [0, 1). Above 0 the process is Pitman and Yor's.
        family: The law of a row in a cluster. By default it is the prior's single trial, and
            without a prior it is normal, with a full covariance if there are columns.

    >>> model = jb.DPMixture(jb.priors.Beta(1, 1), concentration=jb.priors.Gamma(2, 4))
    >>> model.family
    Bernoulli()
    """

    prior: Any = None
    concentration: Any = 1.0
    discount: ArrayLike = 0.0
    family: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.prior is not None or self.family is not None:
            self._settle(family=family_for(self.prior, self.family))
        if not isinstance(self.concentration, Prior):
            self._settle(concentration=as_float(self.concentration))
        elif not isinstance(self.concentration, Gamma):
            raise ValueError(f"concentration is {self.concentration}: give a number or a Gamma")
        self._settle(discount=as_float(self.discount))

    def take_in(self, x: Any) -> tuple["DPMixture", Any]:
        """The numbers in `x`, and a copy whose family is settled for them."""
        family, x = read(self.family or MultivariateNormal(), x)
        if not x.ndim or not x.size:
            raise ValueError(f"x has shape {x.shape}: it needs at least one row")
        if self.family is None and x.ndim == 1:
            family = Normal(levels=family.levels)
        if self.family and family.columns != self.family.columns and self._has_order():
            raise ValueError(
                "the prior's columns go by position, so their order in x would decide the answer: "
                f"give family=jb.{type(family).__name__}(columns={list(family.columns or ())})"
            )
        return self.replace(family=family.adapted(x)), x

    def _has_order(self) -> bool:
        """Whether the prior may tell columns apart."""
        prior = self.prior
        return prior is not None and (
            prior.batch_shape() not in ((), (1,))
            or isinstance(self.family, MultivariateNormal | Multinomial)
        )

    def checked_parameters(self) -> tuple[Array, Array]:
        """The concentration, or its prior mean, and the discount."""
        if not isinstance(self.concentration, Gamma):
            return as_parameters(self.concentration, self.discount)
        self.concentration.check("concentration")
        return as_parameters(self.concentration.expectation(), self.discount)


class Clusters(Struct):
    """One clustering without its labels, in M slots. Empty slots have size 0."""

    sizes: Array
    summary: Any
    concentration: Array


class Posterior(Result):
    """What `sample_posterior` returns. `print` it for a report, and index a batch of them.

    Attributes:
        model: The model, with its prior and family filled in.
        labels: `(chains, stored, N)`, numbered by first appearance; None if they were left out.
            Every draw is stored unless `thin` exceeds 1.
        num_clusters: `(chains, draws)`.
        concentration: `(chains, draws)`.
        log_likelihood: `(chains, draws)`, of the data given the labels and drawn parameters.
        status: `CONVERGED` if the R-hat of `num_clusters` and of `log_likelihood` is below 1.05,
            else `MAX_ITER`; `FAILED` for bad input or if `saturated`.
        saturated: Whether a draw filled all `max_clusters` slots. Only under a transformation.
        clusters: For each stored draw, the `sizes` of its clusters and their summaries.
    """

    model: DPMixture
    labels: Any
    num_clusters: Array
    concentration: Array
    log_likelihood: Array
    status: Array
    saturated: Array
    clusters: Clusters
    pair: Pair
    num_rows: int = static()
    thin: int = static()

    @property
    def max_clusters(self) -> int:
        return self.clusters.sizes.shape[-1]

    def spaced(self, most: int, *, labels: bool = False) -> tuple[Clusters, Any]:
        """Up to `most` evenly spaced stored draws on one axis, with their labels if asked for."""
        check_count(most, "draws")
        if labels and self.labels is None:
            raise ValueError("the posterior has no labels: sample it with keep_labels=True")
        self.require_sound()
        shape = self.clusters.sizes.shape[:2]
        total = shape[0] * shape[1]
        chosen = np.linspace(total - 1, 0, min(most, total)).round().astype(int)
        index = np.unravel_index(chosen, shape)
        return take((self.clusters, self.labels if labels else None), index)

    def read(self, x: Any) -> Any:
        """New rows as numbers, by the names and levels of those that were sampled for."""
        family, x = read(self.model.family, x, fitting=False)
        if family.columns != self.model.family.columns and x.shape[1] > 1:
            raise ValueError(
                "x has named columns, but the posterior's go by position: pass an array"
            )
        if family.knows_codes and not is_traced(x) and x.ndim:
            family.refuse_unseen(x, True, "x")
        return x

    def require_sound(self) -> None:
        if jnp.ndim(self.status):
            raise ValueError("posterior is a batch: index it, or use jax.vmap")
        require(~self.saturated, "posterior", "it ran out of cluster slots: raise max_clusters")
        require(self.status != Status.FAILED, "posterior", "its sampling failed on bad input")

    def __repr__(self) -> str:
        if (
            is_traced(self)
            or not isinstance(self.status, jax.Array | np.ndarray)
            or self.status.ndim
        ):
            return f"Posterior(status={self.status})"
        if self.status == Status.FAILED:
            return f"Posterior: FAILED{', out of cluster slots' if self.saturated else ''}"
        chains, draws = self.num_clusters.shape
        counts, times = np.unique(self.num_clusters, return_counts=True)
        shares = zip(counts, times / times.sum(), strict=True)
        with np.printoptions(precision=4, threshold=64):
            model = jax.tree.map(lambda leaf: _Plain(str(np.asarray(leaf))), self.model)
        lines = [
            f"Posterior: {Status(int(self.status)).name}, {chains} chains of {draws} draws",
            *(
                f"  {name}: {getattr(model, name)}"
                for name in ("prior", "concentration", "discount")
            ),
            "  clusters: " + ", ".join(f"P({k}) = {p:.2f}" for k, p in shares if p >= 0.005),
        ]
        for name in "num_clusters", "log_likelihood":
            trace = getattr(self, name)
            effective = effective_sample_size(trace)
            lines.append(f"  {name}: R-hat {rhat(trace):.3f}, {effective:.0f} effective draws")
        return "\n".join(lines)


class _Plain(str):
    """Text that prints without quotes inside a `repr`."""

    __repr__ = str.__str__
