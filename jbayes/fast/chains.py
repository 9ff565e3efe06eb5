"""Each recursion on a whole stream, by the route that was chosen for it.

Lanes loop until their guesses agree, which derivatives cannot follow. So each result is
differentiated along the plain route.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jbayes.chain import path_sampling, viterbi
from jbayes.chain.forward import Trellis, forward, predict
from jbayes.chain.forward_backward import forward_backward
from jbayes.fast import sweeps
from jbayes.fast.arithmetic import Log, MaxPlus, Scaled
from jbayes.fast.blocks import map_blocks, running
from jbayes.fast.devices import Device
from jbayes.fast.lanes import Chain, Emissions, Steps, Stream, Track, as_block, as_flags
from jbayes.fast.route import choose_route
from jbayes.fast.sweeps import Filtered
from jbayes.numerics.arrays import rolled, rows_first, rows_last, take
from jbayes.numerics.batching import fast_or_exact, grouped_under_vmap
from jbayes.numerics.host import check_count
from jbayes.numerics.logspace import as_probabilities, log


def _trellis(chain: Chain, track: Track) -> Trellis:
    steps = as_block(take(track.steps, 0))
    logs = rows_first(chain.log_matrices(steps.transition))
    scores = jnp.where(steps.live, chain.scorer()(steps), 0)
    logs = logs if chain.varies else logs[0]
    return Trellis(log(chain.initial), logs, scores.T, steps.first, steps.last)


def run_filter(chain: Chain, track: Track, keep: Callable, exact: bool = False) -> Any:
    """Stack `keep(arithmetic, steps, filtered)` over the chunks of a forward pass.

    If `exact`, it is right even for the least likely state.
    """
    logs = Log(track.device)
    if track.layout.plain:
        filtered = Filtered(*(part.T[..., None] for part in forward(_trellis(chain, track))[:2]))
        return take(keep(logs, take(track.steps, 0), filtered), None)

    def run(arithmetic: Log) -> tuple[Any, Array]:
        return sweeps.forward(arithmetic, chain, track, partial(keep, arithmetic))

    if exact:
        return run(logs)[0]
    kept, right = run(Scaled(track.device))
    return fast_or_exact(right, lambda: kept, lambda: run(logs)[0])


def run_smoother(chain: Chain, track: Track, keep: Callable, add: bool = False) -> tuple:
    """The weighted log-likelihood, and `keep(steps, smoothed, moves)` stacked over the chunks.

    `moves` are the expected `(K, K)` moves in a chunk, or those of each step if the matrix varies.
    With `add`, its results are added up, and the steps reach it as one block.
    """
    if track.layout.plain:
        steps = as_block(take(track.steps, 0))
        weights = steps.counted(jnp.ones((), chain.initial.dtype))
        increments, smoothed, moves = forward_backward(_trellis(chain, track), weights)
        total = track.device.total(steps.counted(increments))
        moves = rows_last(moves) if chain.varies else moves
        if add:
            return total, keep(steps, smoothed.T, moves)
        kept = keep(take(track.steps, 0), smoothed.T[..., None], moves)
        return total, take(kept, None)

    def of_chunk(steps: Steps, smoothed: Array, moves: Array) -> Any:
        if not add:
            return keep(steps, smoothed, moves)
        return keep(*as_block((steps, smoothed)), as_block(moves) if chain.varies else moves)

    def filtered(arithmetic: Log) -> tuple[tuple, Array]:
        def keep_beliefs(steps: Steps, now: Filtered) -> tuple:
            return sweeps.stored_order(arithmetic, now.belief), track.total(steps, now.increment)

        return sweeps.forward(arithmetic, chain, track, keep_beliefs)

    def smoothed_from(arithmetic: Log, beliefs: Array, totals: Array) -> tuple:
        return totals.sum(), sweeps.backward(arithmetic, chain, track, beliefs, of_chunk, add)

    logs, scaled = Log(track.device), Scaled(track.device)
    kept, right = filtered(scaled)
    return fast_or_exact(
        right, lambda: smoothed_from(scaled, *kept), lambda: smoothed_from(logs, *filtered(logs)[0])
    )


def in_groups(recursion: Callable[[Chain, Track], Any]) -> Callable[[Chain, Stream], Any]:
    """Keep a batch of runs in the cache. Only a rule of its own can differentiate the result."""

    def member(chain: Chain, stream: Stream, batch: int) -> Any:
        return recursion(chain, stream.in_batch(batch).in_lanes(len(chain.initial)))

    def run(chain: Chain, stream: Stream) -> Any:
        size = stream.route.device.chains_at_once(len(stream.steps.flags), len(chain.initial))
        return grouped_under_vmap(member, size, stream.route.batch)(chain, stream)

    return run


def push_forward(function: Callable[..., Any], primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """`jax.jvp` that spends nothing on the leaves whose tangent is a symbolic zero."""
    leaves, structure = jax.tree.flatten(primals)
    directions = dict(enumerate(jax.tree.leaves(tangents)))
    moving = {i: tangent for i, tangent in directions.items() if type(tangent) is not SymbolicZero}

    def of_moving(values: dict) -> Any:
        mixed = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, mixed))

    return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))


def _on_streams(recursion: Callable[[Chain, Track], Any]) -> Callable[[Chain, Stream], Any]:
    def plainly(chain: Chain, stream: Stream) -> Any:
        return recursion(chain, stream.in_lanes(len(chain.initial), plain=True))

    chosen = jax.custom_jvp(functools.wraps(plainly)(in_groups(recursion)))
    chosen.defjvp(partial(push_forward, plainly), symbolic_zeros=True)
    return chosen


@_on_streams
def log_beliefs(chain: Chain, track: Track) -> Array:
    """`(N, K)` logs of P(state | rows so far). Those too small to matter may be -inf."""
    return track.join(run_filter(chain, track, lambda way, _, now: way.to_log(now.belief)))


@_on_streams
def beliefs(chain: Chain, track: Track) -> Array:
    """`(N, K)` values of P(state | rows so far); NaN from an impossible row on."""

    def keep(arithmetic: Log, _: Steps, now: Filtered) -> Array:
        return as_probabilities(arithmetic.to_probability(now.belief), axis=0)

    return track.join(run_filter(chain, track, keep))


@_on_streams
def posterior(chain: Chain, track: Track) -> Array:
    """`(N, K)` values of P(state | all rows); NaN in an impossible sequence."""
    return track.join(run_smoother(chain, track, lambda _, p, __: as_probabilities(p, axis=0))[1])


@_on_streams
def expectations(chain: Chain, track: Track) -> tuple[Array, Array, Array]:
    """The weighted log-likelihood, `posterior` with 0 for NaN, and the expected moves `(K, K)`."""
    total, (laws, moves) = run_smoother(chain, track, lambda _, *kept: kept)
    return total, track.join(laws), moves.sum(axis=0)


@_on_streams
def log_alpha(chain: Chain, track: Track) -> Array:
    """`(N, K)` values of log P(rows so far, state)."""

    def add(before: tuple[Array, Array], after: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(after[1], after[0], before[0] + after[0]), before[1] | after[1]

    filtered = run_filter(chain, track, lambda _, __, now: now, exact=True)
    (belief, increment), first = jax.tree.map(track.join, (filtered, track.steps.first))
    return belief + running(add, (increment, first))[0][:, None]


def predictions(chain: Chain, log_beliefs: Array, drive: Any, device: Device) -> Array:
    """For each of `(N, K)` beliefs, the next state's law, under the matrix that `drive` gives."""

    def of_block(block: tuple[Array, Any]) -> Array:
        return predict(block[0], chain.log_matrices(block[1]))[0]

    size = device.rows_per_block(len(chain.initial) ** 2)
    return map_blocks(of_block, (log_beliefs, drive), size)


def log_starts(chain: Chain, drive: Any, device: Device) -> Array:
    """The law of a first step: `(1, K)`, or `(N, K)` by what each step brings."""
    if chain.opening is None:
        return log(chain.initial)[None]
    size = device.rows_per_block(len(chain.initial) ** 2)
    return map_blocks(lambda block: chain.opening.at(block)[1], drive, size)


def log_beta(chain: Chain, stream: Stream) -> Array:
    """`(N, K)` values of log P(later rows | state): the forward pass of the mirrored chain."""
    mirrored = Chain(jnp.ones_like(chain.initial), chain.mirrored, chain.emissions)
    steps = take(stream.steps, slice(None, None, -1))
    drive = steps.transition  # It led out of each step, and now leads into it.
    flags = as_flags(steps.last, steps.first, steps.live)
    steps = steps._replace(flags=flags, transition=rolled(drive, -1))
    joint = jnp.roll(log_alpha(mirrored, stream.replace(steps=steps)), 1, axis=0)
    beta = predictions(mirrored, joint, drive, stream.route.device)
    return jnp.where(steps.first[:, None], 0, beta)[::-1]


def _walk_back(chain: Chain, track: Track, scores: Array) -> Array:
    """The states along the stream, for `scores` in lanes; -1 where none is possible or live."""
    chain, track, scores = lax.stop_gradient((chain, track, scores))
    if track.layout.plain:
        states = viterbi.walk_back(_trellis(chain, track), scores[0, ..., 0].T)[None, :, None]
    else:
        states = sweeps.walk_back(chain, track, scores)
    return track.join(jnp.where(track.steps.live, states, -1))


def best_paths(chain: Chain, stream: Stream, *, add: bool = False) -> tuple[Array, Array]:
    """Each step's most probable state, and increments that `add` up to the paths' log-joint."""

    def counted(steps: Steps, increments: Array) -> Array:
        return steps.counted(increments).sum() if add else steps.counted(increments)

    def keep(steps: Steps, now: Filtered) -> tuple[Array, Array]:
        return now.belief, counted(steps, now.increment)

    def run(chain: Chain, track: Track) -> tuple[Array, Array]:
        if track.layout.plain:
            path, peaks = viterbi.viterbi(_trellis(chain, track))
            return jnp.where(stream.steps.live, path, -1), counted(stream.steps, peaks)
        (scores, terms), _ = sweeps.forward(MaxPlus(track.device), chain, track, keep)
        return _walk_back(chain, track, scores), terms.sum() if add else track.join(terms)

    if stream.layout(len(chain.initial)).linked:  # Reverse derivatives cannot follow these anyway.
        return in_groups(run)(chain, stream)
    return run(chain, stream.in_lanes(len(chain.initial)))


def draw_paths(key: Array, chain: Chain, stream: Stream, n: int) -> Array:
    """`(n, N)` draws from P(path | rows)."""
    check_count(n, "n")
    track = stream.in_lanes(len(chain.initial))
    logs = track.cut(log_beliefs(chain, stream))
    one = partial(path_sampling.sample_path, walk_back=partial(_walk_back, chain, track))
    at_once = max(1, 16 * track.device.block_entries // logs.size)
    return lax.map(lambda key: one(key, logs), jax.random.split(key, n), batch_size=min(at_once, n))


def simulate(key: Array, chain: Chain, first: Array, drives: tuple, device: Device) -> Array:
    """One state for each flag in `first`, which says where a sequence starts afresh.

    The `drives` decide the move into each step, and its law if it is a first one.
    """

    def walk_back(scores: Array) -> Array:
        flags = as_flags(jnp.roll(first[::-1], 1), first[::-1], True)
        steps = Steps(scores, flags, None, take(drives[0], slice(None, None, -1)))
        track = stream_of(steps, device).in_lanes(len(chain.initial))
        return _walk_back(
            Chain(chain.initial, chain.mirrored, Emissions()), track, track.steps.rows
        )

    return path_sampling.simulate(key, log_starts(chain, drives[1], device), first, walk_back)


def stream_of(steps: Steps, device: Device) -> Stream:
    """Steps whose rows are `(N, K)` log-emissions, as a stream."""
    n, k = steps.rows.shape
    return Stream(steps, n, choose_route(device, k, 0, True, lambda _: k))
