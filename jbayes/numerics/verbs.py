"""Public functions: compiled when called eagerly, with each check written once.

A function under `@verb` states its conditions with `require`. Compiled, they reduce to one
verdict that poisons the result. An eager call that gets a bad verdict runs the function again
uncompiled, where `require` sees values and raises with the first bad position.
"""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.numerics.arrays import is_traced
from jbayes.numerics.hardware import CPU, GPU, Shapes
from jbayes.numerics.sharding import gathered, with_automatic_axes, without_mesh

P = ParamSpec("P")
R = TypeVar("R")


class _Call(NamedTuple):
    shapes: Shapes
    verdicts: list[Array] | None  # None: raise at once


_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


def require(ok: Any, name: str, rule: str, values: Any = None) -> None:
    """State that `ok` holds everywhere, or else "`name`[position] is `value`: `rule`".

    Call it in a verb's own trace, not inside a loop, branch or `vmap` of that verb.
    """
    call = _call.get()
    if call is not None and call.verdicts is not None:
        call.verdicts.append(jnp.all(ok))
    elif not is_traced(ok) and not np.all(ok):
        position = np.unravel_index(np.argmin(ok), np.shape(ok))
        place = f"{name}[{', '.join(map(str, position))}]" if position else name
        if values is not None:
            place += f" is {np.broadcast_to(values, np.shape(ok))[position]:.8g}"
        raise ValueError(f"{place}: {rule}")


def all_well() -> Array:
    """Whether every `require` so far holds, so that a long loop can be skipped on bad input."""
    call = _call.get()
    verdicts = call.verdicts if call is not None and call.verdicts else []
    return functools.reduce(jnp.logical_and, verdicts, jnp.asarray(True))


def shapes() -> Shapes:
    """The sizes for the device that the running `tuned` verb is being compiled for."""
    call = _call.get()
    return CPU if call is None else call.shapes


def poison(tree: R, ok: Array) -> R:
    """Unless `ok`, turn floats and their derivatives to NaN, integers to -1 and flags to False."""

    def spoil(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        if jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf * jnp.where(ok, 1, jnp.nan).astype(leaf.dtype)
        return leaf & ok if leaf.dtype == bool else jnp.where(ok, leaf, -1)

    return jax.tree.map(spoil, tree)


@contextlib.contextmanager
def _within(call: _Call) -> Iterator[_Call]:
    token = _call.set(call)
    try:
        yield call
    finally:
        _call.reset(token)


def tuned_for(sizes: Shapes, function: Callable[P, R]) -> Callable[P, R]:
    """Give `shapes` to a rule for batches or derivatives, which runs after its verb has ended."""

    def later(*args: P.args, **kwargs: P.kwargs) -> R:
        with _within(_Call(sizes, [])):
            return function(*args, **kwargs)

    return later


def _device_shapes(leaves: list) -> Shapes:
    placed = next((leaf for leaf in leaves if isinstance(leaf, jax.Array)), None)
    platform = jax.default_backend() if placed is None else next(iter(placed.devices())).platform
    return CPU if platform == "cpu" else GPU


def _is_array_like(value: Any) -> bool:
    foreign = hasattr(value, "__array__") and not isinstance(value, jax.Array | np.ndarray)
    return foreign or type(value) in (list, tuple, range)


def verb(*static: str, tuned: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function public: compiled, checked by `require`, and accepting lists for arrays.

    Args:
        static: The arguments that are not traced.
        tuned: Whether it calls `shapes`. Under a transformation the device is not known yet, so
            it is then traced for each kind, and the compiler keeps one.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        signature = inspect.signature(function)

        def checked(sizes: Shapes, options: tuple, arrays: dict) -> tuple[R, Array]:
            def run(arrays: dict) -> tuple[R, Array]:
                with _within(_Call(sizes, [])) as call:
                    result, ok = function(**arrays, **dict(options)), all_well()
                return (poison(result, ok) if call.verdicts else result), ok

            return with_automatic_axes(run, arrays)

        checked.__name__ = function.__name__
        compiled = jax.jit(checked, static_argnums=(0, 1))

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> R:
            arrays = dict(signature.bind(*args, **kwargs).arguments)
            options = tuple((name, arrays.pop(name)) for name in static if name in arrays)
            if type(arrays.get("tol")) is int:  # so that 0 and 1e-4 share a compilation
                arrays["tol"] = float(arrays["tol"])
            arrays = {k: np.asarray(v) if _is_array_like(v) else v for k, v in arrays.items()}
            leaves = jax.tree.leaves(arrays)
            if is_traced(leaves):
                if not tuned or _call.get() is not None:
                    return compiled(shapes(), options, arrays)[0]
                return lax.platform_dependent(
                    cpu=lambda: compiled(CPU, options, arrays)[0],
                    default=lambda: compiled(GPU, options, arrays)[0],
                )
            sizes = _device_shapes(leaves)
            result, ok = compiled(sizes, options, arrays)
            if not isinstance(ok, jax.core.Tracer) and not np.asarray(ok):
                with _within(_Call(sizes, None)), without_mesh():
                    function(**jax.tree.map(gathered, arrays), **dict(options))
            return result

        return public

    return decorate
