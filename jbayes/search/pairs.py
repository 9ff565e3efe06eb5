"""A few steps of EM for two components alone, which show what a split or a merger is worth."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.families import Family
from jbayes.families.m_step import fitted_to
from jbayes.families.rules import Rules
from jbayes.fast.route import Route
from jbayes.fitting.openings import reopened
from jbayes.numerics.arrays import rows_last
from jbayes.numerics.logspace import divide, log, normalize, weighted
from jbayes.search.views import windows

_STEPS = 5
#: How far the halves of a cut are moved off probabilities of 0 and 1, which EM could never leave.
_OPENING = 0.02


class Group(NamedTuple):
    """Rows drawn from those of one or two components, in their order."""

    x: Any
    weights: Array
    #: How many rows of the data there are for each one drawn.
    rate: Array
    #: Their log-likelihood under the two, if more is known of it than their mixture shows.
    evidence: Any = None


class Pair(NamedTuple):
    """Two components, with their shares of a group's rows."""

    family: Family
    shares: Array
    #: The group's log-likelihood, without credit for a spike.
    evidence: Array
    #: The rows of the component that has fewer, without their weights.
    fewest_rows: Array


def pick_components(family: Family, rules: Rules, chosen: Array) -> tuple[Family, Rules]:
    """The `chosen` components by themselves. What they share with the others is held."""
    own = {path: p.value[chosen] for path, p in family.parameters().items() if not p.shared}
    held = {k: rules.mask(k, v) | rules.ties(k, v) for k, v in family.values().items()}
    fixed = {path: held[path][chosen] for path in own if path in rules.fixed | rules.tied}
    fixed |= {path: jnp.ones_like(mask) for path, mask in held.items() if path not in own}
    return family.with_values(own), rules.replace(fixed=fixed, tied={}, prior={})


class Regrouping(NamedTuple):
    group: Group
    rules: Rules
    route: Route
    sequential: bool

    def run(self, family: Family, shares: Array, side: Array, merges: Array) -> tuple[Pair, Array]:
        """Give each row to the second component by the share `side`, and go on by EM.

        Before that, both are fitted to all the rows, which is where it ends if it `merges` them.
        Returns the pair, and the evidence that it gained.
        """

        def step(index: Array, state: tuple[Pair, Array]) -> tuple[Pair, Array]:
            pair, before = state
            posterior, evidence = self._expect(pair.family, pair.shares, rules)
            given = jnp.where((index == 0) | merges, 0.5, jnp.stack([1 - side, side]))
            posterior = jnp.where(index > 1, posterior, given)
            members = posterior * self.group.weights[None]
            family = fitted_to(pair.family, rows_last(self.group.x), members, rules, self.route)
            family = reopened(family, jnp.where((index == 1) & ~merges, _OPENING, 0), rules.fixed)
            shares = divide(members.sum(axis=1), self.group.weights.sum())
            fewest = posterior.sum(axis=1).min() * self.group.rate
            before = jnp.where(index == jnp.where(merges, 0, 1), evidence, before)
            return Pair(family, shares, evidence, fewest), before

        rules, zero = self._rules_on_group(family), jnp.zeros((), shares.dtype)
        start = Pair(family, shares, zero, zero), zero
        pair, before = lax.fori_loop(0, jnp.where(merges, 2, _STEPS), step, start)
        if self.group.evidence is not None:
            before = jnp.where(merges, jnp.fmax(before, self.group.evidence), before)
        return pair, pair.evidence - before

    def _rules_on_group(self, family: Family) -> Rules:
        """A family that probes a sample of rows gets those of the group."""
        samples = family.samples(self.group.x, self.group.weights).items()
        old = self.rules.sample
        return self.rules.replace(
            sample={k: sample._replace(resolution=old[k].resolution) for k, sample in samples}
        )

    def _expect(self, family: Family, shares: Array, rules: Rules) -> tuple[Array, Array]:
        """In a chain, whole windows share a component if that explains the rows better."""
        scores = family.score_block(rows_last(self.group.x), self.route)
        weights = self.group.weights
        posterior, log_probs = normalize(scores + log(shares)[:, None])
        evidence = weighted(weights, log_probs).sum()
        for window in windows(len(weights)) * self.sequential:
            by_window, pooled = self._expect_by_window(scores, shares, window)
            posterior = jnp.where(pooled > evidence, by_window, posterior)
            evidence = jnp.fmax(pooled, evidence)
        return posterior, evidence - family.spikes(shares * weights.sum(), rules)[1]

    def _expect_by_window(self, scores: Array, shares: Array, size: int) -> tuple[Array, Array]:
        weights = self.group.weights.reshape(-1, size)
        # A row that was drawn twice is no more evidence for that.
        window = divide(weights.mean(axis=1), jnp.minimum(self.group.rate, 1))
        votes = divide(weights, window[:, None])[None]
        totals = weighted(votes, scores.reshape(2, -1, size)).sum(axis=2)
        posterior, log_probs = normalize(totals + log(shares)[:, None])
        return jnp.repeat(posterior, size, axis=1), weighted(window, log_probs).sum()
