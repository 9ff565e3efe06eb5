"""Run the chains."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.bayes.conjugate.pairing import default_prior, pair_up
from jbayes.bayes.dp.diagnostics import rhat
from jbayes.bayes.dp.gibbs import resample_concentration, resample_labels
from jbayes.bayes.dp.model import Clusters, DPMixture, Posterior
from jbayes.bayes.dp.partitions import by_first_appearance
from jbayes.bayes.dp.rows import SAMPLE_ROWS, Rows, deal
from jbayes.bayes.dp.split_merge import split_or_merge
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.numerics.arrays import (
    ArrayLike,
    cast_floats,
    float_type,
    is_traced,
    rows_first,
    take,
)
from jbayes.numerics.batching import anywhere
from jbayes.numerics.checks import all_well, poison
from jbayes.numerics.host import check_count
from jbayes.numerics.progress import ticker
from jbayes.numerics.status import Status
from jbayes.priors import Gamma
from jbayes.verbs import verb

_SLOTS = 32
#: Unless `thin` is given, the stored draws hold at most this many numbers.
_STORED = 1 << 26
_WIDE_BLOCK = 1 << 17
_GOOD_RHAT = 1.05


class _Plan(NamedTuple):
    draws: int
    warmup: int
    chains: int
    slots: int
    thin: int | None
    keep_labels: bool
    progress: bool
    complete: bool


def sample_posterior(
    key: Array,
    model: DPMixture,
    x: ArrayLike,
    *,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    max_clusters: int = _SLOTS,
    thin: int | None = None,
    keep_labels: bool = True,
    progress: bool = False,
) -> Posterior:
    """Draw partitions z from p(z | x), proportional to crp(z) times each cluster's evidence.

    Every chain starts from a single cluster. A sweep redraws all labels in parallel, tries a split
    or a merge and redraws a concentration that has a prior; each step keeps the exact posterior.
    Beyond 1,024 rows, chains first find their clusters on growing samples of the rows.

    Args:
        x: `(N,)`, `(N, D)` or a table, with NaN in missing cells.
        draws: The sweeps to record in each chain, after `warmup` that are not.
        max_clusters: The slots for clusters. If a draw fills them, an eager call starts again
            with more. Under `jit` the result is `saturated` and `FAILED`, with labels of -1.
        thin: Store the labels and clusters of one draw in this many. By default all are stored,
            or as many as fit in 256 MB.
        keep_labels: Whether to store labels. The predictive density does not need them.
        progress: Whether to show a tqdm bar.

    >>> x = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]
    >>> posterior = jb.dp.sample_posterior(jax.random.key(0), jb.DPMixture(), x)
    >>> print(posterior.labels.shape, jb.dp.summary_partition(posterior))
    (4, 1000, 8) [0 0 0 0 1 1 1 1]
    """
    if not isinstance(model, DPMixture):
        raise ValueError(f"model is a {type(model).__name__}: pass a jb.DPMixture")
    sizes = {"draws": draws, "warmup": warmup, "chains": chains, "max_clusters": max_clusters}
    for name, size in (sizes | {"thin": 1 if thin is None else thin}).items():
        least = 0 if name == "warmup" else 1
        check_count(size, name, least)
    model, x = model.take_in(x)
    complete = not is_traced(x) and not np.isnan(x).any()
    plan = _Plan(draws, warmup, chains, max_clusters, thin, keep_labels, progress, complete)
    while True:
        plan = plan._replace(slots=min(plan.slots, 2 * len(x)))
        posterior = _sample(key, model, x, plan)
        if is_traced(posterior) or posterior.status != Status.FAILED:
            return posterior
        if not posterior.saturated:
            raise ValueError(
                "a cluster's parameters overflowed or its covariance became singular: scale the "
                "prior to the data, or enable x64 with jax.config.update('jax_enable_x64', True)"
            )
        plan = plan._replace(slots=max(2 * plan.slots, _SLOTS))


def _ramp(n: int) -> list[int]:
    """The rows in each sweep that comes before the first one over all `n`.

    Splits and merges are cheap on a sample, and a cluster that was cut in two is mended there
    long before it could be among all the rows.
    """
    doublings = range(math.ceil(math.log2(n / SAMPLE_ROWS))) if n > SAMPLE_ROWS else ()
    return [SAMPLE_ROWS << i for i in doublings for _ in range(max(64 >> i, 2))]


def one_cluster(problem: Rows, real: Array, slots: int, concentration: Array) -> Any:
    """All rows in the first slot, which is summarised from the first block."""
    weights = real[0].astype(concentration.dtype)
    first = (
        real[0].sum(dtype=jnp.int32),
        problem.pair.summary_of(rows_first(problem.blocks[0]), weights, problem.route.device),
    )
    sizes, summary = jax.tree.map(
        lambda v: jnp.zeros((slots, *v.shape), v.dtype).at[0].set(v), first
    )
    return Clusters(sizes, summary, concentration), real.astype(jnp.int32) - 1


@verb("plan")
def _sample(key: Array, model: DPMixture, x: Array, plan: _Plan, device: Device) -> Posterior:
    n, dtype = len(x), float_type(model.prior, x)
    model, x = cast_floats(model, dtype), x.astype(dtype)
    concentration, discount = model.checked_parameters()
    if model.prior is None:
        model = model.replace(prior=default_prior(model.family, x))
    pair = pair_up(model.prior, model.family, x)
    deal_key, key = jax.random.split(key)
    rows, real, places = deal(deal_key, x, _WIDE_BLOCK if device.wide else SAMPLE_ROWS)
    problem = Rows(pair, discount, rows, Route(device, plan.complete, n > SAMPLE_ROWS))
    ramp = _ramp(n)
    schedule, before = jnp.asarray([*ramp, real.size]), len(ramp) + plan.warmup
    report = ticker("Sampling", plan.progress, before + plan.draws)

    def sweep(index: Array, coins: Array, key: Array, clusters: Clusters, labels: Array) -> Any:
        label_key, move_key, concentration_key = jax.random.split(key, 3)
        ramping, seen = index < len(ramp), schedule[jnp.minimum(index, len(ramp))]
        clusters, labels, log_likelihood = resample_labels(
            label_key, problem, clusters, labels, seen
        )
        # A needless cluster must not be carried into the larger samples, where it would linger.
        reluctance = jnp.where(ramping, math.log(n), 0)

        def move(turn: Array, state: Any) -> Any:
            clusters, labels = state
            key = jax.random.fold_in(move_key, turn)
            return split_or_merge(key, problem, clusters, labels, seen, coins[turn], reluctance)

        turns = jnp.where(ramping, len(coins), 1) if ramp else 1
        clusters, labels = lax.fori_loop(0, turns, move, (clusters, labels))
        if isinstance(model.concentration, Gamma):
            clusters = resample_concentration(
                concentration_key, model.concentration, clusters, discount
            )
        return clusters, labels, log_likelihood

    def sweep_chains(index: Array, state: Any) -> Any:
        report(1)
        keys = jax.random.split(jax.random.fold_in(key, index), plan.chains + 1)
        coins = jax.random.bernoulli(keys[0], shape=(-(-plan.slots // 4) if ramp else 1,))
        return jax.vmap(sweep, (None, None, 0, 0, 0))(index, coins, keys[1:], *state[:2])

    def describe(clusters: Clusters, labels: Array, log_likelihood: Array) -> Any:
        traces = (
            jnp.sum(clusters.sizes > 0, dtype=jnp.int32),
            clusters.concentration,
            log_likelihood,
        )
        if not plan.keep_labels:
            return traces, (clusters, None)
        labels, order = by_first_appearance(labels.ravel()[places], plan.slots)
        sizes, summary = take((clusters.sizes, clusters.summary), order)
        return traces, (clusters.replace(sizes=sizes, summary=summary), labels)

    start = (*one_cluster(problem, real, plan.slots, concentration), jnp.zeros((), dtype))
    start = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (plan.chains, *leaf.shape)), start)
    made, (traces, (clusters, labels)), thin = _record(
        sweep_chains, jax.vmap(describe), start, before, plan, n
    )
    report(0, made >= 0)  # It reads the loop's result, or it might run before the loop.

    saturated = _is_full(traces[0], plan, n)
    sound = ~saturated & ~jnp.isnan(traces[2]).any()
    mixed = (rhat(traces[0]) < _GOOD_RHAT) & (rhat(traces[2]) < _GOOD_RHAT)
    status = jnp.where(mixed, Status.CONVERGED, Status.MAX_ITER).astype(jnp.int32)
    labels, traces, status, clusters = poison((labels, traces, status, clusters), sound)
    return Posterior(
        model, labels, traces[0], traces[1], traces[2], status, saturated, clusters, pair, n, thin
    )


def _is_full(num_clusters: Array, plan: _Plan, n: int) -> Array:
    return jnp.any(num_clusters == plan.slots) & (plan.slots < n)


def _record(sweep: Any, describe: Any, start: Any, before: int, plan: _Plan, n: int) -> Any:
    """Sweep, and keep the traces of every draw and the rest of every `thin`-th, chains first."""
    traces, rest = jax.eval_shape(describe, *start)
    numbers = sum(leaf.size for leaf in jax.tree.leaves(rest))
    thin = plan.thin or -(-plan.draws // max(_STORED // numbers, 1))

    def buffer(tree: Any, length: int) -> Any:
        return jax.tree.map(lambda v: jnp.zeros((plan.chains, length, *v.shape[1:]), v.dtype), tree)

    def write(buffers: Any, values: Any, index: Array) -> Any:
        return jax.tree.map(lambda into, value: into.at[:, index].set(value), buffers, values)

    def draw(carry: Any) -> Any:
        index, going, state, (traces, rest) = carry
        state = lax.fori_loop(
            jnp.where(index > 0, before + index, 0), before + index + 1, sweep, state
        )
        trace, stored = describe(*state)
        buffers = write(traces, trace, index), write(rest, stored, index // thin)
        return index + 1, going & ~_is_full(trace[0], plan, n), state, buffers

    def unfinished(carry: Any) -> Array:
        return (carry[0] < plan.draws) & anywhere(carry[1])

    buffers = buffer(traces, plan.draws), buffer(rest, -(-plan.draws // thin))
    made, *_, buffers = lax.while_loop(unfinished, draw, (jnp.int32(0), all_well(), start, buffers))
    return made, buffers, thin
