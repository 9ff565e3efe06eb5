"""A progress bar for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array

from jbayes.numerics.batching import anywhere

R = TypeVar("R")


def reporter(name: str, total: int | None = None) -> Any:
    """Return `report(advance, done=False)`, which moves a tqdm bar from inside a compiled loop.

    The bar opens at the first report and closes at the one that is `done`, so every run of a
    compiled function gets its own. Reports return nothing and so cannot change a result.
    """
    from tqdm.auto import tqdm

    bars: list[Any] = []

    def show(advance: Array, done: Array) -> None:
        if not bars:
            bars.append(tqdm(desc=name, total=total, unit=" steps"))
        bars[0].update(int(advance))
        if done:
            bars.pop().close()

    return lambda advance, done=False: jax.debug.callback(show, advance, done)


def progress_bar(name: str, run: Callable[[Callable], R], show: bool) -> R:
    """`run(report)`, under a bar that closes when its result is there, if one is to be shown."""
    if not show:
        return run(lambda advance: None)
    report = reporter(name)
    result = run(report)
    # The last report reads the result, or it might run before the others.
    last = jax.tree.leaves(result)[0]
    report(0, anywhere((last == last) | (last != last)))
    return result
