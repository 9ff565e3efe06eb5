"""Finite mixtures: each row draws its label by the same weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.fast.blocks import map_blocks, sum_blocks
from jbayes.fast.devices import Device
from jbayes.fast.route import Kernel, Route
from jbayes.latent.model import Model, Rows, Statistics, with_labels
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, matmul, rows_last
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import log, logsumexp, normalize, weighted
from jbayes.numerics.parameters import parameter
from jbayes.numerics.sharding import row_at
from jbayes.numerics.struct import static


class Mixture(Model):
    """P(row) = sum_k weights[k] P(row | component k).

    `weights` may be a `jb.Logit` of each row's inputs. Parameters that are left unset are drawn
    from the data by `jb.fit`.

    >>> coins = jb.Mixture(jb.Bernoulli([0.8, 0.6, 0.3]), weights=[0.1, 0.4, 0.5])
    >>> print(jb.posterior(coins, [1]).round(3))
    [[0.17  0.511 0.319]]
    """

    components: Any
    num_components: int = static(default=None)
    _: dataclasses.KW_ONLY
    weights: ArrayLike = parameter(SIMPLEX)

    family_field = "components"
    size_field = "num_components"
    sequential = False

    def law_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.size,)}

    def start_law(
        self, uniforms: Array, shares: Array, variety: Array, stay: Array, active: Array
    ) -> dict:
        even = active.astype(shares.dtype)
        return self.law_values({"weights": shares + variety * (even / even.sum() - shares)})

    def regrouped_law(self, flow: Array, counts: Array, split: Array) -> dict:
        return self.law_values({"weights": matmul(counts / counts.sum(), flow)})

    def _log_joint(self, kernel: Kernel) -> Callable[[Rows], Array]:
        score = with_labels(kernel.score)
        if self.logits():
            return lambda rows: score(rows) + self.weights.at(rows.inputs["weights"])[1]
        log_weights = log(self.weights)[:, None]
        return lambda rows: score(rows) + log_weights

    def e_step(self, data: Dataset, device: Device, batch: int = 1) -> Callable[..., Statistics]:
        route = self.route(data, device)

        def one_pass(model: Mixture, scoring: Kernel, gathering: Kernel) -> Statistics:
            def of_block(rows: Rows, weights: Array) -> tuple[Array, Array, dict, Any]:
                posterior, log_probs = normalize(model._log_joint(scoring)(rows), device.peak)
                shares = posterior * weights[None]
                sums = gathering.gather(rows.x, shares)
                law = {
                    k: part.gather(rows.inputs[k], shares, weights)
                    for k, part in model.logits().items()
                }
                return device.total(weighted(weights, log_probs)), shares.sum(axis=1), law, sums

            total, counts, law, sums = _sum_rows(of_block, data, route)
            return Statistics(total, counts, law or {"weights": counts}, sums)

        def expect(model: Mixture, gatherer: Family) -> Statistics:
            scoring, gathering = model.family.on_blocks(route), gatherer.on_blocks(route)
            if scoring.choice is None or gathering.choice is None:
                return one_pass(model, scoring, gathering)
            # With one choice for the whole pass, scoring and gathering share their products.
            (accurate, fast, exact, finish), other = scoring.choice, gathering.choice.exact

            def expanded() -> Statistics:
                found = one_pass(model, fast, fast)
                return found._replace(family=finish(found.family))

            safe = accurate & (model.family.as_vector() == gatherer.as_vector()).all()
            return fast_or_exact(safe, expanded, lambda: one_pass(model, exact, other))

        return expect

    def total(self, data: Dataset, device: Device) -> Array:
        # The derivative of logsumexp is the posterior, so this is Fisher's identity as it stands.
        def of_block(rows: Rows, weights: Array) -> Array:
            return weighted(weights, logsumexp(log_joint(rows), device.peak)).sum()

        route = self.route(data, device)
        log_joint = self._log_joint(self.family.on_blocks(route))
        return _sum_rows(of_block, data, route)

    def plain_total(self, data: Dataset, device: Device) -> Array:
        log_joint = self._log_joint(self.family.on_blocks(Route(device, data.complete)))
        log_probs = jax.nn.logsumexp(log_joint(rows_last(Rows(*data.by_row))), axis=0)
        return (log_probs if data.weight is None else weighted(data.weight, log_probs)).sum()

    def _map_rows(self, function: Callable[..., Array], data: Dataset, device: Device) -> Array:
        def of_block(rows: Rows) -> Array:
            return function(*normalize(log_joint(rows), device.peak))

        route = self.route(data, device)
        log_joint = self._log_joint(self.family.on_blocks(route))
        return map_blocks(of_block, Rows(*data.by_row), route.block)

    def unit_log_probs(self, data: Dataset, device: Device) -> Array:
        return self._map_rows(lambda _, log_probs: log_probs, data, device)

    def posterior(self, data: Dataset, device: Device) -> Array:
        return self._map_rows(lambda p, logs: jnp.where(logs == -jnp.inf, jnp.nan, p), data, device)

    def draw_labels(self, key: Array, first: Array, inputs: Any, device: Device) -> Array:
        if self.logits():
            probs = self.weights.at(inputs["weights"].T)[0].T
            return draws.categorical(key, probs, jnp.arange(len(first)))
        return draws.categorical(key, self.weights[None], jnp.zeros(first.shape, int))


def _sum_rows(term: Callable[[Rows, Array], Any], data: Dataset, route: Route) -> Any:
    """Add up `term(block, weights)`. A row without weight is replaced, so it can do no harm."""
    rows, dtype = Rows(*data.by_row), jax.tree.leaves(data.x)[0].dtype
    if data.weight is None:
        return sum_blocks(lambda block, fresh: term(block, fresh.astype(dtype)), rows, route)
    spare = jax.tree.map(lambda leaf: leaf[..., None], row_at(data.x, data.weight.argmax()))

    def with_weights(block: tuple[Rows, Array], fresh: Array) -> Any:
        rows, weights = block
        x = jax.tree.map(lambda x, spare: jnp.where(weights > 0, x, spare), rows.x, spare)
        return term(rows._replace(x=x), jnp.where(fresh, weights, 0))

    return sum_blocks(with_weights, (rows, data.weight), route)
