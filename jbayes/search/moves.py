"""Split-and-remove moves: cut a component in two, and make room by merging two others.

They follow Ueda's split-and-merge EM, and need of a family only its scores and its M-step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.route import Route, choose_route
from jbayes.fitting.excerpts import Excerpt, take_excerpt
from jbayes.fitting.openings import reopened
from jbayes.latent.model import Model
from jbayes.numerics.arrays import matmul, rows_last, take, where_rows
from jbayes.numerics.batching import choose, map_in_groups
from jbayes.numerics.logspace import divide, log, normalize, weighted
from jbayes.numerics.parameters import prefixed
from jbayes.numerics.sharding import rows_by_mass
from jbayes.numerics.swaps import plan_swaps
from jbayes.search.cuts import cuts
from jbayes.search.ladder import count_parameters, fewest_rows, overfit
from jbayes.search.pairs import Group, Regrouping, pick_components
from jbayes.search.parts import redrawn
from jbayes.search.views import windows

#: A move is tried unless it seems to lose more than so many nats, for each row that one stands for.
_SLACK = 10
_OPENING = 1e-3
#: A CPU weighs the offers of so few components one by one, which compiles sooner.
_FEW = 8
#: The most rows on which parts are drawn afresh.
_FOR_PARTS = 8192


class Offer(NamedTuple):
    """For each component, what would come of splitting it, or of merging it with its heir."""

    #: By path, `(K, 2, ...)`.
    values: dict[str, Array]
    #: The second component's share of the rows.
    share: Array
    gain: Array
    #: The data's rows for each of the group's. The gain is uncertain on this scale.
    scale: Array


class Proposals(NamedTuple):
    #: Models as vectors, of which the first `promising` are worth running.
    candidates: Array
    promising: Array
    #: Whether more rows might show some move to pay.
    in_doubt: Array

    def after(self, first: Array) -> "Proposals":
        """With one more promising candidate in front."""
        candidates = jnp.concatenate([first[None], self.candidates[:-1]])
        count = jnp.minimum(self.promising + 1, len(candidates))
        return Proposals(candidates, count, jnp.asarray(True))


class Moves(NamedTuple):
    """Proposes moves away from a `model` that EM has fitted to `data`."""

    model: Model
    data: Dataset
    rules: Rules
    #: `(K,)`: the components that may be changed.
    movable: Array
    #: By path, the entries that may not.
    held: dict[str, Array]
    device: Device

    def propose(self, most: int, stands_for: Array) -> Proposals:
        rows = take_excerpt(self.model, self.data, self.data.size)
        posterior = self.model.posterior(self.data, self.device).T
        posterior = jnp.where((rows.weight > 0)[None] & (posterior > 1e-4), posterior, 0)
        counts = matmul(posterior, rows.weight)
        scores = self.model.family.score_block(rows_last(rows.x), self._route)
        heirs = _heirs(scores + log(counts)[:, None], posterior)
        splits, mergers = self._offers(rows, posterior, scores, counts, heirs)
        mergers = self._or_dropped(mergers, posterior, rows.weight, heirs)

        removable = self.movable & ~(self._labelled(rows) > 0).any(axis=1)
        gains = jnp.where(self.movable & (counts > 0), splits.gain, -jnp.inf)
        losses = jnp.where(removable & (mergers.gain > -jnp.inf), -mergers.gain, jnp.inf)
        plans, count = plan_swaps(gains, losses, heirs, _SLACK * stands_for, most)
        moved = jax.vmap(lambda plan: self._moved(plan, splits, mergers, heirs, counts))(plans)
        best_case = gains + self._noise(splits), losses - self._noise(mergers)
        spare = (losses < overfit(self.model.family) * mergers.scale).any()
        found = Proposals(moved, count, spare | (best_case[0].max() > best_case[1].min()))
        return found if rows.labels is None else self._with_trade(found, rows, scores, counts)

    def with_parts_redrawn(
        self, found: Proposals, key: Array, blank: Family, sampled: Array
    ) -> Proposals:
        """First try other parts within the components, which splits and removals never touch.

        One candidate takes those that suit a component's rows better. In a chain, another fits
        each state to the rows beside its own, which wins back a part that strayed to another.
        """
        model, rules = self.model, self.rules.under(self.model.family_field)
        rows, old = take_excerpt(model, self.data, _FOR_PARTS), model.family.values()
        views = [jnp.nan_to_num(model.posterior(self.data, self.device).T)]
        if model.sequential:
            views.append(jnp.roll(views[0], 1, axis=1) * jnp.roll(views[0], -1, axis=1))
        route = Route(self.device, self.data.complete)
        scores = model.family.score_block(rows_last(rows.x), route)
        chance = jnp.where(sampled | (self.data.size > _FOR_PARTS), overfit(model.family), 0.5)
        least = chance * rows.weight.sum() / (rows.weight > 0).sum()

        def candidate(view: Array) -> tuple[Array, Array]:
            members = view[:, rows.rows] * rows.weight[None]
            values, totals = redrawn(key, blank, rows.x, members, rules, route)
            gains = totals - weighted(members, scores).sum(axis=1)
            better = self.movable & (gains > least)
            changes = {path: where_rows(better, new, old[path]) for path, new in values.items()}
            return self._changed(changes, {}), better.any()

        candidates, promise = lax.map(candidate, jnp.stack(views))
        for vector, pays in zip(candidates[::-1], promise[::-1], strict=True):
            found = choose(pays, found.after(vector), found)
        return found

    @property
    def _route(self) -> Route:
        return self.model.route(self.data, self.device)

    def _labelled(self, rows: Excerpt) -> Array:
        """`(K, N)`: each row's weight, under its known label."""
        labels = jnp.full(len(rows.weight), -1) if rows.labels is None else rows.labels
        return rows.members(labels, self.model.size)

    def _with_trade(
        self, found: Proposals, rows: Excerpt, scores: Array, counts: Array
    ) -> Proposals:
        """First let two components trade places, if each suits the other's labelled rows better."""
        model, index = self.model, jnp.arange(self.model.size)
        suits = matmul(self._labelled(rows), jnp.maximum(scores, -1e20).T)
        gains = suits - jnp.diagonal(suits)[:, None]
        gains = jnp.where(self.movable[:, None] & self.movable[None], gains + gains.T, 0)
        one, other = jnp.divmod(gains.argmax(), model.size)
        order, pays = index.at[one].set(other).at[other].set(one), gains.max() > 0
        values = {k: p.value[order] for k, p in model.family.parameters().items() if not p.shared}
        flow = jnp.eye(model.size, dtype=counts.dtype)[order]
        traded = self._changed(values, model.regrouped_law(flow, counts, index < 0))
        return choose(pays, found.after(traded), found)

    def _noise(self, offer: Offer) -> Array:
        """How far a sample may put a gain off by chance."""
        return 2 * offer.scale + 1.5 * jnp.sqrt(abs(offer.gain) * offer.scale)

    def _offers(
        self, rows: Excerpt, posterior: Array, scores: Array, counts: Array, heirs: Array
    ) -> tuple[Offer, Offer]:
        """Each component's best split, and its merger."""
        k, n = posterior.shape
        size = max(n // min(k, 4 if self.model.sequential else 10), 32)
        size += -size % windows(size + 15)[-1]
        drawn, rates = _draw_groups(
            jnp.concatenate([posterior, posterior + posterior[heirs]]), size
        )
        together = self.device.fits_at_once(2 * size * self.model.family.width(self._route))
        together = together if self.device.wide or k > _FEW else 1

        def group(index: Array) -> Group:
            x, weights = take((rows.x, rows.weight), drawn[index])
            return Group(x, weights * rates[index], rates[index])

        def sides_of(index: Array) -> Array:
            x, weights, *_ = group(index)
            columns = self.model.family.coordinates(x, weights).T
            return cuts(columns, scores[index, drawn[index]], weights, self.model.sequential)

        def offer(task: tuple[Array, Array]) -> Offer:
            index, side = task
            pair = jnp.stack([index % k, jnp.where(index < k, index, heirs[index % k])])
            known = 0 if rows.labels is None else rows.labels[drawn[index]] >= 0
            shares = divide(counts[pair], counts[pair].sum())
            own = group(index)
            if foreseen is not None:
                own = own._replace(evidence=_evidence(foreseen, scores, pair, drawn[index], own))
            return self._offer(own, pair, shares, side, known)

        foreseen = self._foreseen(posterior)
        sides = map_in_groups(sides_of, jnp.arange(k), together).astype(scores.dtype)
        ways = sides.shape[1]
        sides = jnp.concatenate([sides.reshape(-1, size), jnp.full((k, size), 0.5, sides.dtype)])
        groups = np.r_[np.arange(k).repeat(ways), k : 2 * k].astype(np.int32)
        offers = map_in_groups(offer, (jnp.asarray(groups), sides), together)
        best = offers.gain[:-k].reshape(k, ways).argmax(axis=1) + ways * jnp.arange(k)
        return take(offers, best), take(offers, slice(-k, None))

    def _foreseen(self, posterior: Array) -> Array | None:
        """For a chain of regressions, about what the row before says of each row's state.

        Lags tell of the state too. So one regression would seem to beat a mixture of two, unless
        the two are given the chain's knowledge.
        """
        if not (self.model.sequential and self.model.family.is_conditional):
            return None
        return matmul(self.model.typical_law()["transition"].T, jnp.roll(posterior, 1, axis=1))

    def _offer(self, group: Group, chosen: Array, shares: Array, side: Array, known: Any) -> Offer:
        model, merges = self.model, chosen[0] != chosen[1]
        family, rules = pick_components(model.family, self.rules.under(model.family_field), chosen)
        cells = sum(leaf.size for leaf in jax.tree.leaves(group.x))
        route = choose_route(self.device, 2, cells, self.data.complete, family.width)
        # The first half keeps the component's place, and with it the labelled rows.
        side = jnp.where(((side - 0.5) * known).sum() > 0, 1 - side, side)
        pair, gain = Regrouping(group, rules, route, model.sequential).run(
            family, shares, side, merges
        )
        scale = divide((group.weights**2).sum(), group.weights.sum() * jnp.minimum(group.rate, 1))
        own = {k: p.value for k, p in pair.family.parameters().items() if not p.shared}
        tiny = (pair.fewest_rows < fewest_rows(family)) & ~merges  # It has to earn more.
        gain -= jnp.where(tiny, (count_parameters(family)[0] + 12) * scale, 0)
        gain = jnp.where(jnp.isfinite(gain), gain, -jnp.inf)
        return Offer(own, pair.shares[1], gain, scale)

    def _or_dropped(self, mergers: Offer, posterior: Array, weights: Array, heirs: Array) -> Offer:
        """A component that lies across several others may be cheaper to drop than to merge."""
        gain = matmul(jnp.log(jnp.maximum(1 - posterior, 1e-30)) + posterior, weights)
        dropped, old = gain > mergers.gain, self.model.family.values()
        values = {k: where_rows(dropped, old[k][heirs, None], v) for k, v in mergers.values.items()}
        return mergers._replace(values=values, gain=jnp.maximum(gain, mergers.gain))

    def _moved(
        self, plan: Array, splits: Offer, mergers: Offer, heirs: Array, counts: Array
    ) -> Array:
        """The model after a plan's swaps, as a vector."""
        model, k = self.model, self.model.size
        index, eye = jnp.arange(k), jnp.eye(k, dtype=counts.dtype)
        gives_to = index[:, None] == plan[None]
        leaves_to = (plan >= 0)[:, None] & (heirs[:, None] == index[None])
        removed, split, inherits = plan >= 0, gives_to.any(axis=1), leaves_to.any(axis=0)
        inherits &= self.movable

        source = jnp.where(inherits, k + leaves_to.argmax(axis=0), index)
        source = jnp.where(removed, 3 * k + plan, jnp.where(split, 2 * k + index, source))
        values, old = {}, model.family.values()
        for path, halves in splits.values.items():
            choices = [old[path], mergers.values[path][:, 1], halves[:, 0], halves[:, 1]]
            values[path] = jnp.concatenate(choices)[source]

        given_away = jnp.where(split, splits.share, 0)[:, None]
        merged = jnp.where(removed[:, None], leaves_to, eye)
        flow = matmul(merged, eye + given_away * (gives_to - eye))
        return self._changed(values, model.regrouped_law(flow, counts, split))

    def _changed(self, family_values: dict[str, Array], law: dict[str, Array]) -> Array:
        changes = prefixed(self.model.family_field, family_values) | law
        return self.rules.tie(reopened(self.model, _OPENING, self.held, changes)).as_vector()


def _evidence(foreseen: Array, scores: Array, pair: Array, rows: Array, group: Group) -> Array:
    """The log-likelihood of a group's `rows` under two components, with shares by row."""
    shares = foreseen[pair][:, rows] + 1e-6
    joint = scores[pair][:, rows] + jnp.log(shares / shares.sum(axis=0, keepdims=True))
    return weighted(group.weights, normalize(joint)[1]).sum()


def _heirs(log_joint: Array, posterior: Array) -> Array:
    """For each component, the one that shares most of its rows, or else comes second there."""
    best = log_joint == log_joint.max(axis=0, keepdims=True)
    second = normalize(jnp.where(best, -jnp.inf, log_joint))[0]
    taken = matmul(posterior, (posterior + 1e-3 * second).T) + 1e-12 * posterior.sum(axis=1)[None]
    return jnp.where(np.eye(len(taken), dtype=bool), -1, taken).argmax(axis=1)


def _draw_groups(masses: Array, size: int) -> tuple[Array, Array]:
    """For each row of `masses`, an even spread of `size` places, and the mass at each of them."""
    places, totals = (jnp.arange(size, dtype=masses.dtype) + 0.5) / size, masses.sum(axis=1)
    masses = jnp.where(totals[:, None] > 0, masses, 1)
    return jax.vmap(rows_by_mass, (0, None))(masses, places), totals / size
