"""Filtered and smoothed laws of whole streams, in the steps' own order.

The fast routes loop until their guesses agree, which derivatives cannot follow. So each function
here is differentiated as its plain twin: one lane, in log space.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain.arithmetic import LOG, SCALED, Log
from jbayes.chain.forward import Filtered, forward
from jbayes.chain.smoothing import smooth
from jbayes.chain.stream import Chain, Steps, Stream, Track, as_flags
from jbayes.numerics.batching import fast_or_exact, grouped_under_vmap
from jbayes.numerics.blocks import map_blocks, running
from jbayes.numerics.derivatives import push_forward
from jbayes.numerics.logspace import as_probabilities, log
from jbayes.numerics.verbs import tuned_for


def in_groups(recursion: Callable[[Chain, Stream], Any]) -> Callable[[Chain, Stream], Any]:
    """Keep a batch of runs in the cache. Only a rule of its own can differentiate the result."""

    def run(chain: Chain, stream: Stream) -> Any:
        size = stream.shapes.chains_at_once(len(stream.steps.flags), len(chain.initial))
        return grouped_under_vmap(recursion, size)(chain, stream)

    return run


def set_derivative(function: jax.custom_jvp, rule: Callable[[tuple, tuple], Any]) -> None:
    """Give a function of a chain and a stream its rule, on the stream's device."""
    function.defjvp(
        lambda primals, tangents: tuned_for(primals[1].shapes, rule)(primals, tangents),
        symbolic_zeros=True,
    )


def _differentiated_plainly(function: Callable[..., Any]) -> Callable[[Chain, Stream], Any]:
    fast = jax.custom_jvp(in_groups(functools.partial(function, plain=False)))
    set_derivative(fast, functools.partial(push_forward, functools.partial(function, plain=True)))
    return fast


def run_filter(
    chain: Chain, stream: Stream, report: Callable[[Log, Steps, Filtered], Any], plain: bool
) -> tuple[Any, Track]:
    """The stacked reports of the fastest forward pass that is right, and the track they lie on."""
    track = stream.in_lanes(len(chain.initial), plain=plain)

    def run(arithmetic: Log) -> tuple[Any, Array]:
        return forward(arithmetic, chain, track, functools.partial(report, arithmetic))

    if plain:
        return run(LOG)[0], track
    reports, right = run(SCALED)
    return fast_or_exact(right, lambda: reports, lambda: run(LOG)[0]), track


@_differentiated_plainly
def log_beliefs(chain: Chain, stream: Stream, plain: bool) -> Array:
    """`(N, K)` logs of P(state | rows so far). Those too small to matter may be -inf."""
    logs, track = run_filter(chain, stream, lambda way, _, now: way.to_log(now.belief), plain)
    return track.layout.join(logs)


@_differentiated_plainly
def beliefs(chain: Chain, stream: Stream, plain: bool) -> Array:
    """`(N, K)` values of P(state | rows so far); NaN from an impossible row on."""

    def report(arithmetic: Log, _: Steps, now: Filtered) -> Array:
        return as_probabilities(arithmetic.to_probability(now.belief), axis=0)

    laws, track = run_filter(chain, stream, report, plain)
    return track.layout.join(laws)


@_differentiated_plainly
def posterior(chain: Chain, stream: Stream, plain: bool) -> Array:
    """`(N, K)` values of P(state | all rows); NaN in an impossible sequence."""
    track = stream.in_lanes(len(chain.initial), plain=plain)
    laws = smooth(chain, track, lambda _, laws, __: as_probabilities(laws, axis=0), plain=plain)[1]
    return track.layout.join(laws)


@_differentiated_plainly
def expectations(chain: Chain, stream: Stream, plain: bool) -> tuple[Array, Array, Array]:
    """The weighted log-likelihood, `posterior` with 0 for NaN, and the expected moves `(K, K)`."""
    track = stream.in_lanes(len(chain.initial), plain=plain)
    total, (laws, moves) = smooth(chain, track, lambda _, *kept: kept, plain=plain)
    return total, track.layout.join(laws), moves.sum(axis=0)


@_differentiated_plainly
def log_messages(chain: Chain, stream: Stream, plain: bool) -> Filtered:
    """The whole forward pass in log space, which is right even for the least likely state."""
    track = stream.in_lanes(len(chain.initial), plain=plain)
    return jax.tree.map(track.layout.join, forward(LOG, chain, track, lambda _, now: now)[0])


def log_alpha(chain: Chain, stream: Stream) -> Array:
    """`(N, K)` values of log P(rows so far, state)."""
    filtered = log_messages(chain, stream)
    return filtered.belief + _running_totals(filtered.increment, stream.steps.first)[:, None]


def log_beta(chain: Chain, stream: Stream) -> Array:
    """`(N, K)` values of log P(later rows | state): the forward pass of the mirrored chain."""
    steps = jax.tree.map(lambda leaf: leaf[::-1], stream.steps)
    steps = steps._replace(flags=as_flags(steps.last, steps.first, steps.live))
    mirrored = Chain(jnp.ones_like(chain.initial), chain.transition.T, chain.emissions)
    filtered = log_messages(mirrored, stream.replace(steps=steps))
    joint = filtered.belief + _running_totals(filtered.increment, steps.first)[:, None]
    size = stream.shapes.rows_per_block(len(chain.initial) ** 2)
    matrix = log(mirrored.transition)[..., None]
    beta = map_blocks(lambda block: LOG.predict(block, matrix), jnp.roll(joint, 1, axis=0), size)
    return jnp.where(steps.first[:, None], 0, beta)[::-1]


def _running_totals(values: Array, first: Array) -> Array:
    """Cumulative sums that restart with each sequence."""

    def add(before: tuple[Array, Array], after: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(after[1], after[0], before[0] + after[0]), before[1] | after[1]

    return running(add, (values, first))[0]
