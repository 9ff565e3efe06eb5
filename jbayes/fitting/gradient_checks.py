"""`jb.check_gradients`: independent routes to one gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.m_step import fitted_to
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.fitting.coordinates import Chart
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, is_traced, rows_last
from jbayes.numerics.logspace import weighted
from jbayes.numerics.parameters import prefixed
from jbayes.numerics.struct import Struct
from jbayes.scoring import receive
from jbayes.verbs import verb

#: An M-step may only improve. So it is repeated on one posterior, for up to so many rounds.
_M_STEPS, _ROUNDS = 100, 40


class GradientCheck(Struct):
    """Gradients of the log-likelihood per row, in the coordinates of `jb.unconstrain`.

    Each dict has one number for each parameter. Differences are relative to 1 plus the gradient.
    """

    ok: Array
    #: Fisher's identity against automatic differentiation of the plain recursion.
    autodiff: dict[str, Array]
    #: Fisher's identity against central differences.
    finite_differences: dict[str, Array]
    #: The slope that `statistics` and `maximize` leave in the objective that they maximise.
    statistics: dict[str, Array]
    #: The largest entry of the gradient: 0 at a stationary point.
    stationarity: Array
    tolerance: Array

    @property
    def disagreement(self) -> dict[str, Array]:
        """For each parameter, the worst of the three."""
        routes = (self.autodiff, self.finite_differences, self.statistics)
        return {path: jnp.stack([r[path] for r in routes]).max(axis=0) for path in self.autodiff}

    def __repr__(self) -> str:
        if is_traced(self) or jnp.ndim(self.ok):
            return super().__repr__()
        width = max(map(len, self.autodiff))
        lines = [
            f"Gradients {'agree' if self.ok else 'DISAGREE'} (tolerance {self.tolerance:.0e}); "
            f"largest entry {self.stationarity:.1e}",
            f"  {'':{width}}  autodiff  differences  statistics",
        ]
        for path, value in self.autodiff.items():
            others = f"{self.finite_differences[path]:11.1e}  {self.statistics[path]:10.1e}"
            lines.append(f"  {path:{width}}  {value:8.1e}  {others}")
        return "\n".join(lines)


def check_gradients(
    model: Model, x: Any, *, sample_weight: ArrayLike = None, labels: ArrayLike = None
) -> GradientCheck:
    """Compare routes to the gradient, and check that the family's M-step ends where it is 0.

    It evaluates the likelihood four times for each parameter, so give it modest data.

    >>> model = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.check_gradients(model, jb.datasets.earthquakes()).ok)
    True
    """
    model, intake = receive(model, x, sample_weight=sample_weight, labels=labels, masks=({}, {}))
    return _check(model, intake.data)


@verb()
def _check(model: Model, data: Dataset, device: Device) -> GradientCheck:
    model, data = model.checked_with(data)
    x = data.flat(data.x)
    chart = Chart(model, _rules_for(model, x, data.row_weights(model.dtype)))
    origin, spread = chart.as_vector()
    eps, rows = jnp.finfo(origin.dtype).eps, data.tally(origin.dtype).weight

    def plain(theta: Array) -> Array:
        return chart.at(spread(theta)).plain_total(data, device) / rows

    def difference(i: Array) -> tuple[Array, Array]:
        """The five-point rule, and its distance from the three-point one, to bound its error."""
        h = eps**0.2
        far_left, left, right, far_right = lax.map(
            lambda t: plain(origin.at[i].set(t * h)), jnp.array([-2, -1, 1, 2], origin.dtype)
        )
        near, wide = (right - left) / (2 * h), (far_right - far_left) / (4 * h)
        return (4 * near - wide) / 3, jnp.abs(near - wide) + 4 * eps * jnp.abs(left) / h

    fisher = jax.grad(lambda steps: chart.at(steps).total(data, device) / rows)(chart.origin)
    differences, slack = map(spread, lax.map(difference, jnp.arange(len(origin))))

    def relative(errors: dict[str, Array]) -> dict[str, Array]:
        return {path: errors[path].max() / (1 + jnp.abs(g).max()) for path, g in fisher.items()}

    shares = weighted(data.row_weights(origin.dtype)[:, None], model.posterior(data, device))
    left = slope_after_m_steps(model, x, shares)
    automatic = spread(jax.grad(plain)(origin))
    errors = (
        relative({path: jnp.abs(automatic[path] - g) for path, g in fisher.items()}),
        relative(
            {
                path: jnp.maximum(jnp.abs(differences[path] - g) - slack[path], 0)
                for path, g in fisher.items()
            }
        ),
        {path: jnp.abs(slope).max() for path, slope in left.items()},
    )
    tolerance = jnp.asarray(_tolerance(origin.dtype), origin.dtype)
    ok = (jnp.stack(jax.tree.leaves(errors)) <= tolerance).all()
    steepest = jnp.stack([jnp.abs(g).max() for g in fisher.values()]).max()
    return GradientCheck(ok, *errors, steepest, tolerance)


def _tolerance(dtype: Any) -> float:
    return max(10 * float(jnp.finfo(dtype).eps) ** 0.6, 1e-6)


def _rules_for(model: Model, x: Any, weights: Array) -> Rules:
    return Rules(sample=prefixed(model.family_field, model.family.samples(x, weights)))


def m_steps(model: Model, x: Any, shares: Array, count: int) -> Family:
    """The family after this many M-steps on rows that count by their `(N, K)` shares."""
    rules = _rules_for(model, x, shares.sum(axis=1)).under(model.family_field)

    def m_step(_: int, family: Family) -> Family:
        return fitted_to(family, rows_last(x), shares.T, rules, Route())

    return lax.fori_loop(0, count, m_step, model.family)


def slope_after_m_steps(model: Model, x: Any, shares: Array) -> dict[str, Array]:
    """The gradient that the family's M-step leaves in the mean log-probability under `shares`."""

    def one_round(state: tuple) -> tuple:
        def mean_log_prob(steps: dict[str, Array]) -> Array:
            scores = chart.at(steps).family.on_blocks(Route()).score(rows_last(x))
            return weighted(shares.T, scores).sum() / shares.sum()

        rounds, old, _, _ = state
        new = old.with_family(m_steps(old, x, shares, _M_STEPS))
        chart = Chart(new, _rules_for(new, x, shares.sum(axis=1)))
        slopes = jax.grad(mean_log_prob)(chart.origin)
        steep = abs(new.as_vector(slopes)).max() > _tolerance(new.dtype) / 4
        return rounds + 1, new, slopes, steep & (new.as_vector() != old.as_vector()).any()

    start = 0, model, jax.tree.map(jnp.zeros_like, model.values()), jnp.asarray(True)
    return lax.while_loop(lambda state: state[3] & (state[0] < _ROUNDS), one_round, start)[2]
