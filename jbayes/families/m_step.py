"""The passes over the rows that make up a family's M-step."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jbayes.families.rules import Rules
from jbayes.fast.route import Route


@jax.jit
def _improve(family: Any, statistics: Any, rules: Rules, memory: Any) -> tuple:
    return family.improve(statistics, rules, memory)


def maximize_family(
    family: Any,
    gather: Callable[[Any], tuple[Any, Any]],
    rules: Rules,
    extra: Any = None,
    while_loop: Callable = lax.while_loop,
) -> tuple[Any, Any]:
    """A family's M-step. `gather` gives its statistics, and something shaped like `extra`.

    Most closed forms take one pass over the rows. A normal that moved far takes its moments again
    about its new mean, and Newton's method takes a pass for each trial.
    """

    def one_pass(state: tuple) -> tuple:
        passes, _, trial, memory, _, _ = state
        statistics, extra = gather(trial.judged_by(family))
        return passes + 1, *_improve(trial, statistics, rules, memory), extra

    def wants_pass(state: tuple) -> Any:
        passes, _, _, _, again, _ = state
        return again & (passes < family.passes)

    state = 0, family, family, family.first_memory(), True, extra
    _, best, *_, extra = (
        one_pass(state) if family.passes == 1 else while_loop(wants_pass, one_pass, state)
    )
    return best, extra


def fitted_to(family: Any, block: Any, members: Array, rules: Rules, route: Route) -> Any:
    """One M-step on a block whose rows count for each component by `members`, `(K, n)`."""

    def gather(trial: Any) -> tuple[Any, None]:
        return trial.on_blocks(route).gather(block, members), None

    return maximize_family(family, gather, rules)[0]


def started_on(
    family: Any, block: Any, members: Array, rules: Rules, route: Route, fewest: int = 1
) -> Any:
    """A start from stand-ins: one M-step, or several if each only improves on the last."""

    def m_step(_: Any, family: Any) -> Any:
        return fitted_to(family, block, members, rules.replace(fixed={}, prior={}), route)

    steps = max(family.start_steps, 3 if rules.sample else 1, fewest)
    return lax.fori_loop(0, steps, m_step, family) if steps > 1 else m_step(0, family)
