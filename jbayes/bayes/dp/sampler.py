"""Run the chains."""

import math
from functools import partial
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
from jbayes.jobs import Job
from jbayes.numerics.arrays import (
    ArrayLike,
    cast_floats,
    ceiling,
    float_type,
    is_traced,
    repeated,
    rows_first,
    take,
    where_rows,
)
from jbayes.numerics.batching import anywhere
from jbayes.numerics.checks import all_well, poison
from jbayes.numerics.host import check_count
from jbayes.numerics.progress import ticker
from jbayes.numerics.status import Status
from jbayes.numerics.struct import static
from jbayes.priors import Gamma

_SLOTS = 32
#: Unless `thin` is given, the stored draws hold at most this many numbers.
_STORED = 1 << 26
_WIDE_BLOCK = 1 << 17
_GOOD_RHAT = 1.05
#: Up to this many cells, compiling takes far longer than sampling.
_BRIEF = 4096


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
        posterior = Sampling(key, model, x, plan).run()
        if is_traced(posterior) or np.asarray(posterior.status) != Status.FAILED:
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


def one_cluster(
    rows: Rows, real: Array, slots: int, concentration: Array
) -> tuple[Clusters, Array]:
    """All rows in the first slot, which is summarised from the first block."""
    weights = real[0].astype(concentration.dtype)
    summary = rows.pair.summary_of(rows_first(rows.blocks[0]), weights, rows.route.device)
    first, first_slot = (real[0].sum(dtype=jnp.int32), summary), jnp.arange(slots) == 0
    sizes, summary = jax.tree.map(
        lambda leaf: where_rows(first_slot, leaf, 0), repeated(first, slots)
    )
    return Clusters(sizes, summary, concentration), real.astype(jnp.int32) - 1


class _Chain(NamedTuple):
    clusters: Clusters
    labels: Array
    log_likelihood: Array


class _Progress(NamedTuple):
    sweeps: Array
    #: False for bad input, and once a draw has filled the slots.
    going: Array
    chains: _Chain
    #: `(chains, draws)`: the number of clusters, the concentration and the log-likelihood.
    traces: tuple[Array, Array, Array]
    #: `(chains, stored, ...)`: the clusters and the labels.
    stored: tuple[Clusters, Any]


class Sampling(Job):
    """A step is one sweep of every chain."""

    key: Array
    model: DPMixture
    x: Array
    plan: _Plan = static()

    @property
    def unrecorded(self) -> int:
        return len(_ramp(len(self.x))) + self.plan.warmup

    def most_steps(self) -> int:
        return self.unrecorded + self.plan.draws

    def step_size(self) -> int:
        return self.plan.chains * self.plan.slots * self.x.size

    def is_brief(self) -> bool:
        return len(self.x) <= SAMPLE_ROWS and self.plan.chains * self.x.size <= _BRIEF

    def _thin(self, chains: _Chain) -> int:
        labels = self.plan.chains * len(self.x) * self.plan.keep_labels
        numbers = labels + sum(leaf.size for leaf in jax.tree.leaves(chains.clusters))
        return self.plan.thin or ceiling(self.plan.draws, max(_STORED // numbers, 1))

    def begin(self, device: Device) -> Any:
        plan, dtype = self.plan, float_type(self.model.prior, self.x)
        model, x = cast_floats(self.model, dtype), self.x.astype(dtype)
        concentration, discount = model.checked_parameters()
        if model.prior is None:
            model = model.replace(prior=default_prior(model.family, x))
        pair = pair_up(model.prior, model.family, x)
        deal_key = jax.random.fold_in(self.key, self.most_steps())
        blocks, real, places = deal(deal_key, x, _WIDE_BLOCK if device.wide else SAMPLE_ROWS)
        rows = Rows(pair, discount, blocks, Route(device, plan.complete, len(x) > SAMPLE_ROWS))
        chain = _Chain(*one_cluster(rows, real, plan.slots, concentration), jnp.zeros((), dtype))
        traces, stored = jax.eval_shape(self._describe, chain, places)

        def buffers(tree: Any, length: int) -> Any:
            return jax.tree.map(lambda v: jnp.zeros((plan.chains, length, *v.shape), v.dtype), tree)

        chains = repeated(chain, plan.chains)
        empty = (
            buffers(traces, plan.draws),
            buffers(stored, ceiling(plan.draws, self._thin(chains))),
        )
        return model, rows, places, _Progress(jnp.int32(0), all_well(), chains, *empty)

    def advance(self, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
        (model, rows, places, start), total = state, self.most_steps()
        pause, thin = jnp.minimum(start.sweeps + steps, total), self._thin(start.chains)
        tick = ticker("Sampling", self.plan.progress, total)

        def sweep(index: Array, chains: _Chain) -> _Chain:
            tick(1)
            return self._sweep(model, rows, index, chains)

        def write(buffers: Any, values: Any, index: Array) -> Any:
            put = partial(lax.dynamic_update_index_in_dim, index=index, axis=1)
            return jax.tree.map(put, buffers, values)

        def draw(now: _Progress) -> _Progress:
            """A pause during the warm-up writes a first draw, which the real one replaces."""
            sweeps = jnp.minimum(jnp.maximum(now.sweeps, self.unrecorded) + 1, pause)
            chains = lax.fori_loop(now.sweeps, sweeps, sweep, now.chains)
            index = sweeps - 1 - self.unrecorded
            trace, stored = jax.vmap(self._describe, (0, None))(chains, places)
            going = now.going & ~((index >= 0) & self._is_full(trace[0]))
            index = jnp.maximum(index, 0)
            written = write(now.traces, trace, index), write(now.stored, stored, index // thin)
            return _Progress(sweeps, going, chains, *written)

        end = lax.while_loop(lambda now: (now.sweeps < pause) & anywhere(now.going), draw, start)
        done = (end.sweeps == total) | ~end.going
        tick(0, done)
        return (model, rows, places, end), done

    def _sweep(self, model: DPMixture, rows: Rows, index: Array, chains: _Chain) -> _Chain:
        ramp = _ramp(len(self.x))
        everything = chains.labels[0].size
        ramping = index < len(ramp)
        seen = (
            jnp.asarray([*ramp, everything])[jnp.minimum(index, len(ramp))] if ramp else everything
        )
        # A needless cluster must not be carried into the larger samples, where it would linger.
        reluctance = jnp.where(ramping, math.log(len(self.x)), 0)
        moves = ceiling(self.plan.slots, 4) if ramp else 1
        keys = jax.random.split(
            jax.random.fold_in(self.key, index), (self.plan.chains + 1, moves + 2)
        )
        coins = jax.random.key_data(keys[0])[:, 0] % 2 == 1

        def one(keys: Array, clusters: Clusters, labels: Array) -> _Chain:
            def move(turn: Any, state: tuple) -> tuple:
                return split_or_merge(keys[turn], rows, *state, seen, coins[turn], reluctance)  # type: ignore[call-arg]

            *state, log_likelihood = resample_labels(keys[-1], rows, clusters, labels, seen)
            turns = jnp.where(ramping, moves, 1)
            clusters, labels = (
                lax.fori_loop(0, turns, move, tuple(state)) if ramp else move(0, tuple(state))
            )
            if isinstance(model.concentration, Gamma):
                clusters = resample_concentration(
                    keys[-2], model.concentration, clusters, rows.discount
                )
            return _Chain(clusters, labels, log_likelihood)

        return jax.vmap(one)(keys[1:], chains.clusters, chains.labels)

    def _describe(self, chain: _Chain, places: Array) -> tuple[tuple, tuple]:
        """A draw's traces, and what is stored of it."""
        clusters = chain.clusters
        traces = (
            jnp.sum(clusters.sizes > 0, dtype=jnp.int32),
            clusters.concentration,
            chain.log_likelihood,
        )
        if not self.plan.keep_labels:
            return traces, (clusters, None)
        labels, order = by_first_appearance(chain.labels.ravel()[places], self.plan.slots)
        sizes, summary = take((clusters.sizes, clusters.summary), order)
        return traces, (clusters.replace(sizes=sizes, summary=summary), labels)

    def _is_full(self, num_clusters: Array) -> Array:
        return jnp.any(num_clusters == self.plan.slots) & (self.plan.slots < len(self.x))

    def finish(self, state: Any, device: Device) -> Posterior:
        model, rows, _, (_, _, chains, traces, stored) = state
        saturated = self._is_full(traces[0])
        sound = ~saturated & ~jnp.isnan(traces[2]).any()
        mixed = (rhat(traces[0]) < _GOOD_RHAT) & (rhat(traces[2]) < _GOOD_RHAT)
        status = jnp.where(mixed, Status.CONVERGED, Status.MAX_ITER).astype(jnp.int32)
        (clusters, labels), traces, status = poison((stored, traces, status), sound)
        sizes = len(self.x), self._thin(chains)
        return Posterior(model, labels, *traces, status, saturated, clusters, rows.pair, *sizes)  # type: ignore[call-arg]
