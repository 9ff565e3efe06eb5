"""A progress bar for compiled loops."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jbayes.numerics.batching import anywhere


def ticker(name: str, shown: bool, total: int | None = None) -> Callable[..., None]:
    """Return `tick(steps, done=False)`, which moves a tqdm bar from inside a compiled loop.

    The bar opens at the first tick and closes at the one that is `done`, so every run of a
    compiled function gets its own. Ticks return nothing and so cannot change a result.
    """
    if not shown:
        return lambda steps, done=False: None
    from tqdm.auto import tqdm

    bars: list[Any] = []

    def show(steps: Array, done: Array) -> None:
        if not bars:
            bars.append(tqdm(desc=name, total=total, unit=" steps"))
        bars[0].update(int(steps))
        if done:
            bars.pop().close()

    return lambda steps, done=False: jax.debug.callback(show, steps, anywhere(done))
