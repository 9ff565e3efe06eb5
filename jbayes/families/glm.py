"""The scores of a `Regression`, and its M-step by iteratively reweighted least squares.

Each E-step is followed by one step. With the identity link that is the exact maximum. With the
others it is Newton's step, shortened so as not to overshoot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.conditional import Explained, by_row
from jbayes.families.elementwise import Elementwise
from jbayes.families.linear import safe_share
from jbayes.families.links import IDENTITY, LOGIT
from jbayes.families.multivariate import MultivariateNormal
from jbayes.families.normal import Normal
from jbayes.families.rules import Rules
from jbayes.fast import least_squares
from jbayes.fast.designs import Slopes
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics import covariances
from jbayes.numerics.arrays import add_up, by_column, einsum, matmul, rows_first, take
from jbayes.numerics.constraints import COVARIANCE
from jbayes.numerics.elimination import newton_step, tied_step
from jbayes.numerics.logspace import weighted
from jbayes.numerics.moments import Moments


class Sums(NamedTuple):
    #: With the identity link they are those of least squares, which lack the precision.
    slopes: Slopes
    #: `(K, D, 2)`: the expected successes and failures, if the link is another.
    events: Any
    #: The family's own statistics, about each row's location.
    others: Any


def _is_cellwise(family: Any) -> bool:
    return isinstance(family, Elementwise) and not family.writes("log_prob")


def _is_correlated(family: Any) -> bool:
    return family.writes("weighed_gaps") and not family.probes


def serves(regression: Any) -> bool:
    """Whether the family has the formulas for this M-step."""
    family = regression.family
    by_cell = _is_cellwise(family) and type(family).link_slopes is not Elementwise.link_slopes
    return (by_cell and not family.probes) or _is_correlated(family)


def kernel(regression: Any, route: Route) -> Kernel:
    family, stored = regression.family, route.device.stored
    make = _cellwise if _is_cellwise(family) else _correlated if _is_correlated(family) else None
    score_all, gather_all = make(regression, route) if make else (_row_by_row(regression), None)

    def score(block: Explained) -> Array:
        return stored(jnp.where(block.known.reshape(1, -1) > 0, score_all(block), 0))

    def gather(block: Explained, weights: Array) -> Sums:
        assert gather_all is not None
        pulls, bends, *rest = gather_all(block, stored(weights * block.known.reshape(1, -1)))
        return Sums(Slopes.of(pulls, bends, block.inputs), *rest)

    exact, (k, *_, terms) = Kernel(score, gather), regression.coefficients.shape
    normal = isinstance(family, Normal | MultivariateNormal) and serves(regression)
    worthwhile = least_squares.is_worthwhile(k, terms, regression.intercept[0].size)
    if normal and worthwhile and route.expands and route.complete:
        return _with_shared_products(regression, exact, route)
    return exact


def _with_shared_products(regression: Any, exact: Kernel, route: Route) -> Kernel:
    def as_sums(slopes: Slopes, scatter: Array) -> Sums:
        mass, first = slopes.curvature[:, 0, 0, 0], slopes.slope[..., 0]
        if _is_correlated(regression.family):
            return Sums(slopes, None, Moments(mass, first, scatter))
        mass = jnp.broadcast_to(mass[:, None], first.shape)
        return Sums(slopes, None, Moments(mass, first, covariances.diagonal(scatter)))

    whitener = _whitener(regression)
    weights = regression.stacked(regression.values(), 0.0).reshape(*whitener.shape[:2], -1)
    return least_squares.kernel(weights, whitener, exact, as_sums, route.device)


def _whitener(regression: Any) -> Array:
    """`(K, D, D)`: what gives the residuals of a location unit spread and no correlation."""
    spreads = by_column(regression.units()["intercept"])
    if not _is_correlated(regression.family):
        return covariances.from_diagonal(1 / spreads)
    matrices = next(p.value for p in regression.parameters().values() if p.constraint is COVARIANCE)
    return jnp.broadcast_to(covariances.whitener(matrices), (*spreads.shape, spreads.shape[1]))


def _row_by_row(regression: Any) -> Callable:
    def scores(family: Any, y: Array) -> Array:
        return family.score_block(jnp.moveaxis(y, 0, -1), Route()).T

    return lambda block: by_row(scores, regression, rows_first(block)).T


def _cellwise(regression: Any, route: Route) -> tuple[Callable, Callable]:
    link, typical = regression.link, regression.typical
    stored = (lambda terms: terms) if typical.is_short else route.device.stored

    def score(cell: Any, y: Array, seen: Array, eta: Array) -> Array:
        return stored(add_up(jnp.where(seen, cell.log_density_at(y, eta), 0)))

    def gather(cell: Any, y: Array, seen: Array, eta: Array, weights: Array) -> tuple:
        def total(terms: Any) -> Array:
            return stored(weighted(mass, terms + jnp.zeros_like(y))).sum(axis=1)

        mass, events, others = jnp.where(seen, weights[None], 0), None, None
        if link is not IDENTITY:
            location = link.inverse(eta)
            rest = 1 - location if link is LOGIT else 1
            events = jnp.stack([total(location), total(rest)], axis=-1)
        if len(typical.parameters()) > 1:
            others = jax.tree.map(total, cell.cell_statistics(y))
        pulls, bends = (
            weighted(mass, jnp.asarray(terms, y.dtype)) for terms in cell.link_slopes(y, eta)
        )
        return pulls, bends, events, others

    def on_block(function: Callable) -> Callable:
        def run(block: Explained, *weights: Array) -> Any:
            def one(component: Any, y: Array, seen: Array, eta: Array, *weights: Array) -> Any:
                cell = component.replace(**{regression.leading: link.inverse(eta)})
                return function(cell, y, seen, eta, *weights)

            return typical.for_each(one, route)(
                block, route.device.stored(regression.predictor(block)), *weights
            )

        return run

    return on_block(score), on_block(gather)


def _correlated(regression: Any, route: Route) -> tuple[Callable, Callable]:
    """Each component is the family about 0, on its own residuals."""
    centred, route = regression.located(0 * regression.intercept), route._replace(expands=False)
    own = {name: p.value for name, p in centred.parameters().items() if not p.shared}

    def score(component: Any, gaps: Array) -> Array:
        return component.kernel(route).score(gaps)[0]

    def gather(component: Any, gaps: Array, weights: Array) -> tuple:
        weights = jnp.where(jnp.isnan(gaps).all(axis=0), 0, weights)[None]
        filled, emphasis = component.weighed_gaps(gaps, route)
        others = take(component.kernel(route).gather(gaps, weights), 0)
        return weights * emphasis * filled, weights * emphasis, None, others

    def on_block(function: Callable) -> Callable:
        def run(block: Explained, *weights: Array) -> Any:
            def one(values: dict, gaps: Array, *weights: Array) -> Any:
                return function(centred.with_values(take(values, None)), gaps, *weights)

            entries = centred.width(route) * block.y.shape[-1]
            arrays = own, route.device.stored(block.y[None] - regression.predictor(block)), *weights
            return each_component(one, arrays, entries, route.device)

        return run

    return on_block(score), on_block(gather)


def maximize(regression: Any, sums: Sums, rules: Rules) -> tuple[Any, Any]:
    """The next parameters, and whether these sums were too coarse to give them."""
    if regression.link is IDENTITY:
        return _least_squares(regression, sums, rules)
    at = regression.stacked(regression.values(), 0.0)
    step, pivots = _step(regression, sums.slopes, rules, at)
    swing = regression.swing(step)
    share = safe_share(swing.max(axis=0, keepdims=True) if _has_ties(rules) else swing)
    events = sums.events.min(axis=-1).reshape(swing.shape)
    best = regression.noting_divergence(pivots, events, rules).moved(share[..., None] * step)
    if sums.others is None:
        return best, False
    own = rules.under("family")
    own = own.replace(fixed=own.fixed | {regression.leading: jnp.ones(swing.shape, bool)})
    return best.with_others(regression.typical.maximize_under(sums.others, own)), False


def _has_ties(rules: Rules) -> bool:
    return "intercept" in rules.tied or "coefficients" in rules.tied


def _step(regression: Any, slopes: Slopes, rules: Rules, at: Array) -> tuple[Array, Array]:
    """Newton's step and its pivots, shaped like `at`."""
    shape = slopes.slope.shape
    arrays = (
        slopes.curvature,
        slopes.slope,
        regression.held(rules).reshape(shape),
        at.reshape(shape),
    )
    if not _has_ties(rules):
        found = newton_step(*arrays)
    else:
        found = tied_step(*arrays, regression.stacked(rules.tied).reshape(shape))
    return found[0].reshape(at.shape), found[1].reshape(at.shape)


def _least_squares(regression: Any, sums: Sums, rules: Rules) -> tuple[Any, Array]:
    centred = regression.located(0 * regression.intercept)
    origin = jnp.zeros_like(regression.stacked({}, 0.0), sums.slopes.slope.dtype)
    step = _step(regression, _in_nats(regression, sums.slopes, rules), rules, origin)[0]
    (slope, curvature), moves = sums.slopes, step.reshape(sums.slopes.slope.shape)
    curvature = jnp.broadcast_to(curvature, (*slope.shape, slope.shape[-1]))
    left = slope - einsum("kdij,kdj->kdi", curvature, moves) / 2

    def after_step(moments: Moments) -> Moments:
        explained = matmul(moves, left.mT)
        if moments.second.ndim < explained.ndim:
            explained = (moves * left).sum(axis=-1)
            return Moments(moments.mass, 0 * moments.first, moments.second - 2 * explained)
        return Moments(moments.mass, 0 * moments.first, moments.second - explained - explained.mT)

    def is_moments(node: Any) -> bool:
        return isinstance(node, Moments)

    others = jax.tree.map(
        lambda node: after_step(node) if is_moments(node) else node, sums.others, is_leaf=is_moments
    )
    family = centred.maximize_under(others, rules.under("family"))
    # The new scatter is a small difference between large sums if the step was long.
    squares = covariances.diagonal(curvature)
    length = jnp.sqrt((moves**2 * squares).sum(axis=-1) / jnp.maximum(squares[..., 0], 1e-20))
    far = family.replace(**{regression.leading: length.reshape(regression.intercept.shape)})
    return regression.moved(step).with_others(family), centred.is_far_from(far)


def _in_nats(regression: Any, slopes: Slopes, rules: Rules) -> Slopes:
    """Sums of least squares times the precision. It matters only to entries that are held."""
    (slope, curvature), masked = slopes, (rules.fixed | rules.tied).keys()
    if not (_is_correlated(regression.family) and masked & {"intercept", "coefficients"}):
        precision = by_column(regression.units()["intercept"]) ** -2
        return Slopes(slope * precision[..., None], curvature * precision[..., None, None])
    whitener = _whitener(regression)
    precision, size = matmul(whitener.mT, whitener), slope[0].size
    curvature = einsum("kde,kij->kdiej", precision, curvature[:, 0]).reshape(-1, 1, size, size)
    return Slopes(matmul(precision, slope).reshape(-1, 1, size), curvature)
