"""Probabilities of labels that depend on each row's inputs."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.data.designs import Plan, assembled
from jbayes.data.inputs import read_conditions, with_lag_terms
from jbayes.families.linear import Linear, safe_share
from jbayes.families.rules import Rules
from jbayes.fast.designs import Slopes
from jbayes.fast.devices import CPU
from jbayes.numerics.arrays import ArrayLike, add_up, is_traced, rows_first, rows_last
from jbayes.numerics.constraints import LOG_ODDS, REAL
from jbayes.numerics.elimination import newton_step
from jbayes.numerics.host import as_data
from jbayes.numerics.logspace import log
from jbayes.numerics.parameters import parameter
from jbayes.numerics.struct import static
from jbayes.tables.columns import as_column
from jbayes.tables.frames import columns_of, is_table, pick
from jbayes.verbs import verb

_FEW = 16


class Choices(NamedTuple):
    """What an E-step finds for a `Logit`. All of it adds up over rows."""

    #: The slope is shaped like the parameters. The curvature is one for each pair of outcomes.
    slopes: Slopes
    #: How often the present probabilities expect each outcome.
    expected: Array


class Logit(Linear):
    """P(outcome j) in proportion to exp(intercept[j] + coefficients[j] . inputs).

    It may stand for a mixture's `weights`, or for an HMM's `initial` or `transition`. `inputs`
    names columns of the data. `intercept` is `(K,)`, or `(K, K)` for transitions, and
    `coefficients` has one more axis. A row's inputs drive the move into that row. An intercept of
    -inf is an exact zero. The baseline is outcome 0, or staying, or else the first that is
    possible. Its entries are subtracted from all, so they are 0.

    >>> weights = jb.Logit(["age"], intercept=[0.0, -2.0], coefficients=[[0.0], [0.05]])
    >>> print(weights.probs({"age": [20, 40]}).round(3))
    [[0.731 0.269]
     [0.5   0.5  ]]
    """

    inputs: tuple[str, ...] = static()
    _: dataclasses.KW_ONLY
    intercept: ArrayLike = parameter(LOG_ODDS)
    coefficients: ArrayLike = parameter(REAL)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.inputs:
            raise ValueError("Logit needs an input: without any, give plain probabilities")
        if self.sizes():
            self._settle(**self.rebased().values())

    def probs(self, inputs: Any) -> Array:
        """`(N, K)` or `(N, K, K)` probabilities at the rows of a table, or at one row.

        An array holds the numbers that the coefficients multiply: `(N, P)`, or `(N,)` if P is 1.
        """
        if any(value is None for value in self.values().values()):
            raise ValueError("the Logit has not set its parameters: set them, or use jb.fit")
        if not is_table(inputs) and not (self.input_levels and len(self.inputs) == 1):
            z = as_data(inputs, "inputs", check_spread=False)
            z = z[..., None] if z.ndim < 2 and self.coefficients.shape[-1] == 1 else z
        else:
            z = self._terms_of(columns_of(inputs) if is_table(inputs) else {self.inputs[0]: inputs})
        if z.shape[-1:] != self.coefficients.shape[-1:]:
            raise ValueError(f"inputs has shape {z.shape}, not (N, {self.coefficients.shape[-1]})")
        return _probs(self.anonymous(), z)

    def _terms_of(self, table: dict) -> Any:
        columns = (as_column(pick(table, key, "Logit"), key).values for key in self.inputs)
        rows = min((np.shape(column)[:1] for column in columns), key=len)
        named, raw = read_conditions(self, table, "inputs", rows)
        with_lag_terms(named, (), None)
        xp = jnp if is_traced(raw) else np
        return assembled(xp, Plan.of(self, "inputs"), raw, [], np.ones(rows, bool))[0].inputs

    def at(self, z: Array) -> tuple[Array, Array]:
        """The probabilities for a block of inputs, `(P, n)`, and their logarithms."""
        # With the outcomes first, written out and stored, this is five times faster on a CPU.
        intercept, slopes = (
            jnp.moveaxis(self.intercept, -1, 0),
            jnp.moveaxis(self.coefficients, -2, 0),
        )
        logits = CPU.stored(self.replace(intercept=intercept, coefficients=slopes).at_inputs(z))
        logits -= CPU.peak(lax.stop_gradient(logits))[None]
        odds = CPU.stored(jnp.exp(logits))
        total = CPU.stored(add_up(odds, _FEW))[None]
        probs, logs = odds * CPU.stored(1 / total), logits - CPU.stored(jnp.log(total))
        return CPU.stored(jnp.moveaxis(probs, 0, -2)), jnp.moveaxis(logs, 0, -2)

    # The baseline.

    def _baseline(self, xp: Any) -> Array:
        """A mask shaped like the intercept."""
        intercept = self.intercept if self.intercept is not None else 0 * self.coefficients[..., 0]
        rank = -np.arange(intercept.shape[-1]) + np.zeros(intercept.shape)
        if rank.ndim == 2:
            np.fill_diagonal(rank, 1)
        rank = xp.where(xp.asarray(intercept) > -np.inf, rank, -np.inf)
        return rank == rank.max(axis=-1, keepdims=True)

    def rebased(self) -> Self:
        xp, intercept, slopes = self.arrays()
        baseline, dtype = self._baseline(xp), next(iter(jax.tree.leaves(self))).dtype
        with np.errstate(invalid="ignore"):  # Bad values have errors of their own.
            if intercept is not None:
                intercept = intercept - xp.where(baseline, intercept, 0).sum(-1, keepdims=True)
            if slopes is not None:
                slopes = slopes - xp.where(baseline[..., None], slopes, 0).sum(-2, keepdims=True)
        return self.with_arrays(intercept, slopes, dtype)

    def idle(self) -> dict[str, Any]:
        xp = jnp if is_traced(self.intercept) else np
        shut = self._baseline(xp) | (xp.asarray(self.intercept) == -np.inf)
        aliased = super().idle().get("coefficients", np.zeros(1, bool))
        return {"intercept": shut, "coefficients": shut[..., None] | aliased[(None,) * shut.ndim]}

    # For a search, it is probabilities that do not depend on the inputs.

    @property
    def typical(self) -> Array:
        """At the centre of the inputs."""
        return jax.nn.softmax(self.intercept)

    def values_for(self, probs: Array) -> dict[str, Array]:
        """The parameters that give these probabilities in every row."""
        blank = self.replace(intercept=0 * probs) if self.intercept is None else self
        baseline = blank._baseline(jnp)
        base = jnp.where(baseline, jnp.maximum(probs, 1e-6), 0).sum(axis=-1, keepdims=True)
        slopes = jnp.zeros((*probs.shape, len(self.basis.center)), probs.dtype)
        return {"intercept": jnp.where(baseline, 0, log(probs / base)), "coefficients": slopes}

    # The M-step: one Newton step, shortened so as not to overshoot.

    def gather(self, z: Array, counts: Array, rows: Array) -> Choices:
        """From a block's inputs and expected `counts` of each outcome, which add up to `rows`."""
        probs = self.at(z)[0]
        expected = rows[..., None, :] * probs
        return Choices(
            Slopes.of_pairs(counts - expected, expected, probs, z), expected.sum(axis=-1)
        )

    def no_choices(self) -> Choices:
        z = jnp.zeros((self.coefficients.shape[-1], 1), self.intercept.dtype)
        shapes = jax.eval_shape(self.gather, z, self.intercept[..., None], self.intercept[..., :1])
        return jax.tree.map(jnp.zeros_like, shapes)

    def maximize(self, choices: Choices, rules: Rules) -> Self:
        (slope, pairs), expected = choices
        *sources, k, _ = slope.shape
        if k == 1:
            return self
        at = self.stacked(self.values() | {"intercept": LOG_ODDS.root(self.intercept)})
        flat = (array.reshape(*sources, -1) for array in (slope, self.held(rules), at))
        step, pivots = (part.reshape(slope.shape) for part in newton_step(_joined(pairs), *flat))
        swing = self.swing(step[..., None, :, :] - step[..., None, :]).max(axis=(-2, -1))
        of_baseline = jnp.where(self._baseline(jnp), expected, 0).sum(axis=-1, keepdims=True)
        noted = self.noting_divergence(pivots, jnp.minimum(expected, of_baseline), rules)
        return noted.moved(safe_share(swing)[..., None, None] * step)


def _joined(pairs: Array) -> Array:
    """The curvature in all K M entries. Each pair of outcomes resists their difference."""
    *sources, k, _, size, _ = pairs.shape
    eye = np.eye(k, dtype=bool).reshape(*[1] * len(sources), k, k, 1, 1)
    between = jnp.where(eye, 0, pairs)
    blocks = jnp.where(eye, between.sum(axis=-3, keepdims=True), -between)
    return blocks.swapaxes(-3, -2).reshape(*sources, k * size, k * size)


@verb()
def _probs(logit: Logit, z: Array) -> Array:
    for path, (value, constraint, _, _) in logit.parameters().items():
        constraint.check(path, value)
    REAL.check("inputs", z)
    probs = rows_first(logit.at(rows_last(z.reshape(-1, z.shape[-1])))[0])
    return probs.reshape(*z.shape[:-1], *probs.shape[1:])
