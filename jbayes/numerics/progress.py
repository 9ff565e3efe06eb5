"""A progress bar for compiled loops."""

from typing import Any

import jax
from jax import Array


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
