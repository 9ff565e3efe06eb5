"""One verb and its peer, as a case of any size."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.case import JAX_LIBRARIES, Case, Entrant, Trial
from benchmarks.problems import Spec

GROUPS = ("chains", "clusters", "conjugate", "decisions", "fits", "restaurants")


class Call(NamedTuple):
    #: A size -> the arguments of both functions.
    inputs: Callable[[Spec], tuple]
    ours: Callable
    theirs: Callable
    #: Rows, components, columns -> about the nanoseconds that the peer takes.
    cost: Callable[[int, int, int], float]
    peer: str = "numpy"
    #: Whether answers are left to chance, and so are compared by their sizes alone.
    random: bool = False
    interfaces: tuple[str, ...] = ("eager", "jit", "vmap")


@functools.cache
def key() -> jax.Array:
    """Made once, since making one takes longer than a small call."""
    with jax.ensure_compile_time_eval():
        return jax.random.key(0)


def every_call() -> dict[str, Call]:
    modules = (importlib.import_module(f"benchmarks.calls.{group}") for group in GROUPS)
    return {name: call for module in modules for name, call in module.CALLS.items()}


def as_case(name: str, spec: Spec, interface: str) -> Case:
    options = {"name": name, "interface": interface}
    entrants = [
        Entrant("jbayes", trial, options, "" if interface == "eager" else interface),
        Entrant(every_call()[name].peer, trial, options | {"ours": False}),
    ]
    size = str(spec).partition("-")[2]
    return Case(f"calls/{name}/{size}", lambda: spec, entrants, 2, tolerance=1e-2)


def trial(spec: Spec, name: str, interface: str, ours: bool = True) -> Trial:
    def narrowed(leaf: Any) -> Any:
        return leaf.astype(spec.dtype) if getattr(leaf, "dtype", None) == np.float64 else leaf

    def stacked(trees: list) -> Any:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if spec.batch else trees[0]

    def answer(result: Any) -> dict:
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(result)]
        return {str(i): leaf.size if call.random else leaf for i, leaf in enumerate(leaves)}

    jax.config.update("jax_enable_x64", spec.dtype == "float64")
    call = every_call()[name]
    if not ours:  # dynamax changes JAX's configuration, which would make a warm call compile again.
        importlib.import_module(f"benchmarks.libraries.{call.peer}")
    members = [replace(spec, batch=0, seed=spec.seed + i) for i in range(spec.batch or 1)]
    sets = [jax.tree.map(narrowed, jax.device_get(call.inputs(member))) for member in members]
    function = call.ours if ours else call.theirs
    if not ours and call.peer not in JAX_LIBRARIES:
        return Trial(lambda: [function(*one) for one in sets], lambda got: answer(stacked(got)))
    if interface != "eager" or not ours:
        function = jax.jit(jax.vmap(function) if spec.batch else function)
    arguments = jax.block_until_ready(jax.device_put(stacked(sets)))
    return Trial(lambda: function(*arguments), answer)
