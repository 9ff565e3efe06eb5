"""One step of expectation-maximisation."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.latent.model import Model, Statistics

#: model, the family that gathers -> the statistics under the model's posterior.
EStep = Callable[[Model, Family], Statistics]


def em_step(
    e_step: EStep, model: Model, rules: Rules, while_loop: Callable = lax.while_loop
) -> tuple[Statistics, Model]:
    """What the E-step finds at `model`, and the model that the M-step makes of it."""

    def expect(family: Family) -> tuple[Any, Statistics]:
        statistics = e_step(model, family)
        return statistics.family, statistics._replace(family=None)

    family, statistics = maximize_family(
        model.family, expect, rules.under(model.family_field), model.no_statistics(), while_loop
    )
    return statistics, model.with_family(family).maximize_law(statistics.law, rules)


@jax.jit
def _improve(family: Family, statistics: Any, rules: Rules, memory: Any) -> tuple:
    return family.improve(statistics, rules, memory)


def maximize_family(
    family: Family,
    gather: Callable[[Family], tuple[Any, Any]],
    rules: Rules,
    extra: Any = None,
    while_loop: Callable = lax.while_loop,
) -> tuple[Family, Any]:
    """A family's M-step. `gather` gives its statistics, and something shaped like `extra`.

    Most closed forms take one pass over the rows. A normal that moved far takes its moments again
    about its new mean, and Newton's method takes a pass for each trial.
    """

    def one_pass(state: tuple) -> tuple:
        passes, _, trial, memory, _, _ = state
        statistics, extra = gather(trial)
        return passes + 1, *_improve(trial, statistics, rules, memory), extra

    def wants_pass(state: tuple) -> Any:
        passes, _, _, _, again, _ = state
        return again & (passes < family.passes)

    state = 0, family, family, family.first_memory(), True, extra
    _, best, *_, extra = (
        one_pass(state) if family.passes == 1 else while_loop(wants_pass, one_pass, state)
    )
    return best, extra
