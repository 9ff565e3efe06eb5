"""The compiled programs that are kept, and how each is compiled.

A program takes a function's arguments as flat leaves, and returns its result with the verdict of
its checks. If an eager call gets a bad verdict, the function runs again uncompiled, and raises.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jbayes.fast.devices import CPU, GPU, Device
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.checks import all_well, collecting, poison
from jbayes.numerics.sharding import gathered, with_automatic_axes, without_mesh

#: Each program holds up to a few hundred of the 65,530 memory maps that Linux allows a process.
PROGRAMS_KEPT = 128

#: Compiler options for a loop over few rows. Their sums need not be split into trees of kernels.
LIGHT = ("xla_backend_optimization_level", 1), ("xla_disable_hlo_passes", "tree_reduction_rewriter")
#: For one pass over few rows. It compiles in half the time, and runs up to ten times slower.
UNOPTIMIZED = ("xla_backend_optimization_level", 0), LIGHT[1]


class Form(NamedTuple):
    """All that decides a program, except the shapes of its input."""

    function: Callable
    structure: Any
    #: The arguments that are not traced, and the compiler's options, as pairs.
    statics: tuple = ()
    options: tuple = ()
    #: Whether a bad verdict spoils the result, which only a traced call needs.
    poisons: bool = True


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def compiled(form: Form, _shapes: tuple) -> Any:
    """One `jit` for each shape of input, because JAX frees its code only once it is dropped."""
    function, structure, statics, options, poisons = form

    def checked(arguments: dict) -> tuple[Any, Array]:
        with collecting() as verdicts:
            result, ok = function(**arguments, **dict(statics)), all_well()
        return (poison(result, ok) if verdicts and poisons else result), ok

    def program(*leaves: Any) -> tuple[Any, Array]:
        return with_automatic_axes(checked, jax.tree.unflatten(structure, leaves))

    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=dict(options) or None)


class Call(NamedTuple):
    form: Form
    leaves: list

    @classmethod
    def of(cls, function: Callable, arguments: dict, **form: Any) -> "Call":
        leaves, structure = jax.tree.flatten(arguments)
        return cls(Form(function, structure, **form), leaves)

    def on(self, device: Device) -> "Call":
        return self.with_form(statics=(*self.form.statics, ("device", device)))

    def with_form(self, **changes: Any) -> "Call":
        return Call(self.form._replace(**changes), self.leaves)

    def device(self) -> Device:
        """Where concrete arguments will be worked on."""
        placed = next((leaf for leaf in self.leaves if isinstance(leaf, jax.Array)), None)
        platform = (
            jax.default_backend() if placed is None else next(iter(placed.devices())).platform
        )
        return CPU if platform == "cpu" else GPU

    def is_eager(self) -> bool:
        """Whether nothing is being traced. Under `jit`, even a call on constants would be."""
        return not is_traced((self.leaves, jax.device_put(np.False_)))

    def program(self) -> Any:
        return compiled(self.form, tuple(getattr(leaf, "shape", ()) for leaf in self.leaves))

    def run(self) -> Any:
        result, ok = self.program()(*self.leaves)
        if not isinstance(ok, jax.core.Tracer) and not np.asarray(ok):
            with without_mesh():
                arguments = jax.tree.unflatten(self.form.structure, map(gathered, self.leaves))
                self.form.function(**arguments, **dict(self.form.statics))
        return result
