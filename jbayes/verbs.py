"""Public functions that are one compiled call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jbayes.fast.devices import CPU, GPU
from jbayes.numerics.arrays import is_traced
from jbayes.programs import UNOPTIMIZED, Call

_FEW_NUMBERS = 4096


def _is_array_like(value: Any) -> bool:
    foreign = hasattr(value, "__array__") and not isinstance(value, jax.Array | np.ndarray)
    return foreign or type(value) in (list, tuple, range)


def verb[R](*static: str, brief: bool = False) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Make a function compiled, checked by `require`, and accepting lists for arrays.

    If it has an argument `device`, that is filled in. Under a transformation the device is not
    known yet, so the function is traced for each kind, and the compiler keeps one.

    Args:
        static: The arguments that are not traced.
        brief: Whether to leave an eager call on few numbers unoptimised, as it is seldom repeated.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        parameters = dict(inspect.signature(function).parameters)
        takes_device = parameters.pop("device", None) is not None
        signature = inspect.Signature(list(parameters.values()))

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> R:
            given = signature.bind(*args, **kwargs).arguments
            statics = tuple((name, given.pop(name)) for name in static if name in given)
            arguments = {k: np.asarray(v) if _is_array_like(v) else v for k, v in given.items()}
            call = Call.of(function, arguments, statics=statics)
            if takes_device and is_traced(call.leaves):
                return lax.platform_dependent(cpu=call.on(CPU).run, default=call.on(GPU).run)
            if brief and sum(map(np.size, call.leaves)) <= _FEW_NUMBERS and call.is_eager():
                call = call.with_form(options=UNOPTIMIZED)
            return (call.on(call.device()) if takes_device else call).run()

        public.__signature__ = signature  # type: ignore[attr-defined]
        return public

    return decorate
