"""What a family's `log_prob` reveals on some rows: a start, units, and whether it has collapsed."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.families.conditional import scored, with_responses
from jbayes.families.floors import typical_gap
from jbayes.families.rules import Rules, Sample
from jbayes.fast.route import Route
from jbayes.numerics.arrays import by_column, leading, rows_last, take, trailing
from jbayes.numerics.constraints import (
    ANGLE,
    COVARIANCE,
    MAGNITUDE,
    NONNEGATIVE,
    POSITIVE,
    REAL,
    SIMPLEX,
    TAIL,
)
from jbayes.numerics.logspace import divide, normalize, weighted
from jbayes.numerics.moments import column_moments

#: The most guesses at a start, and about how many rows judge them.
_GUESSES, _JUDGES = 512, 256
_NEUTRAL = {REAL: 0, ANGLE: 0, POSITIVE: 1, MAGNITUDE: 1, NONNEGATIVE: 1, TAIL: 5}


def without_blank_rows(block: Array, route: Route) -> tuple[Array, Array | bool]:
    """The block with a real row in place of those that are all missing, and a mask of the rest."""
    if route.complete:
        return block, True
    seen = ~jnp.isnan(block).reshape(-1, block.shape[-1]).all(axis=0)
    spare = jnp.where(seen.any(), block[..., seen.argmax(), None], 0.5)
    return jnp.where(seen, block, spare), seen


def neutral_values(family: Any, x: Array, k: int) -> dict[str, Array]:
    """A valid value for each parameter, with one entry for each component and column."""
    values = {}
    for name, (_, constraint, shared, _) in family.parameters().items():
        shape = (k, *x.shape[1:])[shared:]
        if constraint in (SIMPLEX, COVARIANCE) and x.ndim == 1:
            raise ValueError(
                f"the shape of {name} is unknown: give {type(family).__name__} a start"
            )
        if constraint is COVARIANCE:
            values[name] = jnp.broadcast_to(jnp.eye(shape[-1], dtype=x.dtype), (*shape, shape[-1]))
        else:
            level = (_NEUTRAL | {SIMPLEX: 1 / x[0].size}).get(constraint, 0.5)
            values[name] = jnp.full(shape, level, x.dtype)
    return values


def best_guess(family: Any, x: Array, weights: Array) -> Any:
    """The likeliest way to set each parameter to a location or a scale of the data, or leave it."""
    mean, variance = column_moments(x, weights)
    log_mean = column_moments(jnp.log(jnp.where(x > 0, x, jnp.nan)), weights)[0]
    scales = [variance**0.5, variance, jnp.where(mean > 0, mean, 1)]
    scales += [1 / scale for scale in scales]
    guesses = {
        REAL: [mean, log_mean],
        POSITIVE: scales,
        NONNEGATIVE: scales,
        COVARIANCE: scales[1:2],
    }

    def spread(guess: Array, value: Array, constraint: Any) -> Array:
        guess = guess if value.shape[value.ndim - guess.ndim :] == guess.shape else guess.mean()
        guess = jnp.broadcast_to(guess, value.shape)
        return value * guess if constraint is COVARIANCE else guess

    options = {
        name: jnp.stack([value, *(spread(g, value, kind) for g in guesses.get(kind, []))])
        for name, (value, kind, _, _) in family.parameters().items()
    }
    sizes = [len(choices) for choices in options.values()]
    picks = np.random.default_rng(0).integers(sizes, size=(_GUESSES, len(sizes)))
    if np.prod(sizes, dtype=float) <= _GUESSES:
        picks = np.array(list(itertools.product(*map(range, sizes))))
    judges, weights = take((x, weights), slice(None, None, len(x) // _JUDGES + 1))

    def guessed(pick: Array) -> Any:
        return family.with_values({k: v[pick[i]] for i, (k, v) in enumerate(options.items())})

    def merit(pick: Array) -> Array:
        scores = guessed(pick).score_block(rows_last(judges), Route())[0]
        return weighted(weights, jnp.where(scores > -1e20, scores, -1e20)).sum()

    return guessed(jnp.asarray(picks)[lax.map(merit, picks).argmax()])


def take_sample(rows: Any, weights: Array) -> Sample:
    x = scored(rows)
    fine = typical_gap(by_column(x), weights > 0, share=0.1)[0]
    size = jnp.where(
        fine < jnp.inf, fine, jnp.abs(by_column(column_moments(x, weights)[0][None])[0])
    )
    return Sample(rows_last(rows), weights, jnp.where(size > 0, size, 1) / 32)


def _members(family: Any, sample: Sample) -> tuple[Array, Array]:
    """`(K, n)`: the sample's scores, and each component's shares of its rows, which sum to 1."""
    scores = family.score_block(sample.block, Route())
    seen = ~jnp.isnan(scored(sample.block)).reshape(-1, len(sample.weight)).all(axis=0)
    members = normalize(scores)[0] * jnp.where(seen, sample.weight, 0)[None]
    return scores, divide(members, members.sum(axis=1, keepdims=True))


def location_units(family: Any, sample: Sample) -> dict[str, Array]:
    """For each `REAL` parameter, 1 / sqrt(Fisher information of one row): a mean's is its sd."""
    members, units = _members(family, sample)[1], {}
    for name, (value, constraint, shared, _) in family.parameters().items():
        if constraint is not REAL:
            continue

        def scores(step: Array, name: str = name, value: Array = value) -> Array:
            moved = family.with_values({name: value + leading(step, value)})
            return moved.score_block(sample.block, Route())

        slopes = jax.jacfwd(scores)(jnp.zeros(value.shape[not shared :], value.dtype))
        information = weighted(trailing(members, slopes), slopes**2).sum(axis=1)
        unit = lax.rsqrt(information.mean(axis=0) if shared else information)
        spacing = jnp.maximum(jnp.abs(value) * jnp.finfo(value.dtype).eps, sample.resolution.min())
        units[name] = lax.stop_gradient(jnp.where((unit > 0) & (unit < jnp.inf), unit, spacing))
    return units


def are_sharp(family: Any, sample: Sample) -> Array:
    """`(K,)`: whether a component's rows sit on a peak narrower than some column's resolution."""
    (scores, members), block = _members(family, sample), scored(sample.block)
    if family.discrete:
        return jnp.zeros(len(scores), bool)
    cells = block.reshape(-1, block.shape[-1])
    reach = jnp.maximum(sample.resolution[:, None], 4 * jnp.finfo(cells.dtype).eps * abs(cells))
    low, high = (end(cells, axis=1, keepdims=True) for end in (jnp.nanmin, jnp.nanmax))
    # The family's support may end where the data do, so at their ends both nudges go inward.
    down = jnp.where(cells - reach < low, reach, -reach)
    sides = jnp.stack([cells + down, cells + jnp.where(cells + reach > high, down, reach)])

    def drop(column: Array, nudged: Array) -> Array:
        moved = jnp.where(jnp.arange(len(cells))[:, None] == column, nudged, cells)
        moved = with_responses(sample.block, moved.reshape(block.shape))
        return scores - family.score_block(moved, Route())

    def in_column(column: Array) -> Array:
        peaked = (jax.vmap(drop, (None, 0))(column, sides) > 0.5).all(axis=0)
        own = jnp.where(jnp.isnan(cells[column]), 0, members)
        return jnp.where(peaked, own, 0).sum(axis=1) > 0.9 * own.sum(axis=1)

    return lax.map(in_column, jnp.arange(len(cells))).any(axis=0)


def spikes(family: Any, counts: Array, rules: Rules) -> tuple[Array, Array]:
    """The components that are sharp or on a floor, and what their rows score above the others'."""
    collapsed, credit = jnp.zeros(len(counts), bool), jnp.zeros((), counts.dtype)
    for name, (value, constraint, shared, _) in family.parameters().items():
        if name in rules.floor and constraint is not NONNEGATIVE:
            low = constraint.is_collapsed(value, rules.floor[name]) & ~rules.mask(name, value)
            collapsed |= low.any() if shared else by_column(low).any(axis=1)
    for sample in rules.sample.values():
        collapsed |= are_sharp(family, sample) & are_free(family, rules)
        score = weighted(*_members(family, sample)[::-1]).sum(axis=1)
        sound = jnp.where(collapsed, 0, counts)
        typical = divide(weighted(sound, score).sum(), sound.sum(), jnp.inf)
        credit = weighted(counts - sound, jnp.maximum(score - typical, 0)).sum()
    return collapsed, credit


def distances(family: Any, other: Any, rules: Rules) -> Array:
    """`Family.distances_to`."""
    units, theirs, total = other.units_under(rules), other.values(), 0
    for path, (value, constraint, shared, _) in family.parameters().items():
        if not shared:
            gaps = constraint.gap(
                constraint.root(value)[:, None], constraint.root(theirs[path])[None]
            )
            total += ((gaps / units[path][None]) ** 2).reshape(*gaps.shape[:2], -1).sum(axis=-1)
    return jnp.asarray(total)


def are_free(family: Any, rules: Rules) -> Array:
    """`(K,)`: whether a fit may change anything in a component."""
    own = ((path, p) for path, p in family.parameters().items() if not p.shared)
    free = [by_column(~(rules.mask(path, p.value) | p.padding)) for path, p in own]
    return jnp.hstack(free).any(axis=1)
