"""One step of expectation-maximisation."""

from collections.abc import Callable
from typing import Any

from jax import lax

from jbayes.families import Family
from jbayes.families.m_step import maximize_family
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
    return statistics, rules.tie(model.with_family(family).maximize_law(statistics.law, rules))
