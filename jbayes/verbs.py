"""How public functions are compiled and run.

A verb is one compiled call. A `Job` is long work, which returns to Python now and then, so that
Ctrl-C stops it. If either finds bad input in an eager call, it runs its checks again uncompiled,
where they raise.
"""

import functools
import inspect
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.fast.devices import CPU, GPU, Device
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.checks import all_well, collecting, poison
from jbayes.numerics.sharding import gathered, with_automatic_axes, without_mesh
from jbayes.numerics.struct import Struct

R = TypeVar("R")

#: Each compiled program holds a few hundred of the 65,530 memory maps that Linux allows a process.
_PROGRAMS_KEPT = 96
#: For little work. Without optimisation, a program compiles in half the time, and runs up to ten
#: times slower. Sums over few rows need not be split into trees, which takes further kernels.
_LOOP_ON_FEW_ROWS = (
    ("xla_backend_optimization_level", 1),
    ("xla_disable_hlo_passes", "tree_reduction_rewriter"),
)
_ONCE_ON_FEW_ROWS = (*_LOOP_ON_FEW_ROWS, ("xla_backend_optimization_level", 0))
_FEW_NUMBERS = 4096
#: The numbers that a job's first turn works through, and the seconds that later turns aim at.
_FIRST_TURN, _TURN_SECONDS = 1 << 24, 0.5
#: A job that cannot work through more numbers than this has no need to pause.
_SHORT = 1 << 26
_ALL_STEPS = 1 << 30


@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _program(
    function: Callable, statics: tuple, structure: Any, _shapes: tuple, options: tuple
) -> Any:
    """leaves -> (result, verdict). JAX frees what it compiled once this is dropped."""

    def checked(arguments: dict) -> tuple[Any, Array]:
        with collecting() as verdicts:
            result, ok = function(**arguments, **dict(statics)), all_well()
        # A job's state is not poisoned, but its result is.
        return (poison(result, ok) if verdicts and function is not _begin else result), ok

    def program(*leaves: Any) -> tuple[Any, Array]:
        return with_automatic_axes(checked, jax.tree.unflatten(structure, leaves))

    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=dict(options) or None)


def _compiled(function: Callable, statics: dict, flat: tuple, options: tuple = ()) -> Any:
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in flat[0])
    return _program(function, tuple(statics.items()), flat[1], shapes, options)


def _device_of(leaves: list) -> Device:
    placed = next((leaf for leaf in leaves if isinstance(leaf, jax.Array)), None)
    platform = jax.default_backend() if placed is None else next(iter(placed.devices())).platform
    return CPU if platform == "cpu" else GPU


def _is_eager(leaves: list) -> bool:
    """Whether nothing is being traced. Under `jit`, even a call on constants would be."""
    return not is_traced((leaves, jax.device_put(np.False_)))


def _raise_unless(ok: Array, function: Callable, statics: dict, arguments: dict) -> None:
    if not is_traced(ok) and not np.asarray(ok):
        with without_mesh():
            function(**jax.tree.map(gathered, arguments), **statics)


def _is_array_like(value: Any) -> bool:
    foreign = hasattr(value, "__array__") and not isinstance(value, jax.Array | np.ndarray)
    return foreign or type(value) in (list, tuple, range)


def verb(*static: str, brief: bool = False) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Make a function compiled, checked by `require`, and accepting lists for arrays.

    If it has an argument `device`, that is filled in. Under a transformation the device is not
    known yet, so the function is traced for each kind, and the compiler keeps one.

    Args:
        static: The arguments that are not traced.
        brief: Whether an eager call on few rows is not worth optimising. One that users repeat
            in loops is.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        parameters = dict(inspect.signature(function).parameters)
        takes_device = parameters.pop("device", None) is not None
        signature = inspect.Signature(list(parameters.values()))

        def on(device: Device, statics: dict) -> dict:
            return statics | {"device": device} if takes_device else statics

        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> R:
            given = signature.bind(*args, **kwargs).arguments
            statics = {name: given.pop(name) for name in static if name in given}
            arguments = {k: np.asarray(v) if _is_array_like(v) else v for k, v in given.items()}
            flat = leaves, _ = jax.tree.flatten(arguments)
            if is_traced(leaves):

                def traced(device: Device) -> Callable[[], R]:
                    return lambda: _compiled(function, on(device, statics), flat)(*leaves)[0]

                if not takes_device:
                    return traced(CPU)()
                return lax.platform_dependent(cpu=traced(CPU), default=traced(GPU))
            statics = on(_device_of(leaves), statics)
            small = brief and sum(map(np.size, leaves)) <= _FEW_NUMBERS and _is_eager(leaves)
            result, ok = _compiled(function, statics, flat, _ONCE_ON_FEW_ROWS if small else ())(
                *leaves
            )
            _raise_unless(ok, function, statics, arguments)
            return result

        public.__signature__ = signature  # type: ignore[attr-defined]
        return public

    return decorate


class Job(Struct):
    """Long work, with all its input. Where it pauses has no effect on its result."""

    def step_size(self) -> int:
        """About how many numbers one step works through."""
        raise NotImplementedError

    def most_steps(self) -> int:
        raise NotImplementedError

    def is_brief(self) -> bool:
        """Whether the data are so few that compiling takes far longer than running."""
        return False

    def begin(self, device: Device) -> Any:
        """Check the input with `require`, and make the first state."""
        raise NotImplementedError

    def advance(self, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
        """Take up to about this many steps: the next state, and whether it is the last."""
        raise NotImplementedError

    def finish(self, state: Any, device: Device) -> Any:
        """The result."""
        raise NotImplementedError


def _begin(job: Job, device: Device) -> Any:
    return job.begin(device)


def _advance(job: Job, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
    return job.advance(state, steps, device)


def _finish(job: Job, state: Any, device: Device) -> Any:
    return job.finish(state, device)


@verb()
def _at_once(job: Job, device: Device) -> Any:
    return job.finish(job.advance(job.begin(device), jnp.int32(_ALL_STEPS), device)[0], device)


def run_job(job: Job) -> Any:
    """The job's result. An eager call gets there in turns of about half a second."""
    leaves, brief = jax.tree.leaves(job), job.is_brief()
    if (not brief and job.most_steps() * job.step_size() <= _SHORT) or not _is_eager(leaves):
        return _at_once(job)
    statics = {"device": _device_of(leaves)}

    def stage(function: Callable, **arguments: Any) -> tuple[Any, list]:
        flat = jax.tree.flatten({"job": job, **arguments})
        options = _LOOP_ON_FEW_ROWS if function is _advance else _ONCE_ON_FEW_ROWS
        return _compiled(function, statics, flat, options if brief else ()), flat[0]

    def run(function: Callable, **arguments: Any) -> Any:
        program, leaves = stage(function, **arguments)
        result, ok = program(*leaves)
        _raise_unless(ok, function, statics, {"job": job, **arguments})
        return result

    misses = _program.cache_info().misses
    stage(_begin)
    if _program.cache_info().misses > misses and not any(
        getattr(x, "committed", 0) for x in leaves
    ):
        _compile_together(stage)
    state, done, steps = run(_begin), False, _FIRST_TURN // job.step_size() + 1.0
    while not np.asarray(done):
        started = time.perf_counter()
        state, done = run(_advance, state=state, steps=np.int32(steps))
        growth = min(_TURN_SECONDS / (time.perf_counter() - started), 32)
        steps = min(max(steps * growth, 1), _ALL_STEPS)
    return run(_finish, state=state)


def _compile_together(stage: Callable) -> None:
    """Each of a job's programs compiles in a thread, while Python traces the next."""

    def start(function: Callable, **arguments: Any) -> Any:
        program, leaves = stage(function, **arguments)
        lowered = program.lower(*leaves)
        pool.submit(lowered.compile)
        return lowered.out_info[0]

    with ThreadPoolExecutor() as pool:
        state = start(_begin)
        start(_advance, state=state, steps=np.int32(0))
        start(_finish, state=state)
