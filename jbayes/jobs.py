"""Long work, which returns to Python now and then, so that Ctrl-C stops it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.fast.devices import Device
from jbayes.numerics.struct import Struct
from jbayes.programs import LIGHT, UNOPTIMIZED, Call, compiled
from jbayes.verbs import verb

#: The numbers that a job's first turn works through, and the seconds that later turns aim at.
_FIRST_TURN, _TURN_SECONDS = 1 << 24, 0.5
#: A job that cannot work through more numbers than this has no need to pause.
_SHORT = 1 << 26
#: Optimising a loop of steps this small costs more than some twenty runs of it would save.
_TINY_STEP = 1 << 13
_ALL_STEPS = 1 << 30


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

    def run(self) -> Any:
        """The result. An eager call gets there in turns."""
        call, brief = Call.of(_begin, {"job": self}), self.is_brief()
        if (not brief and self.most_steps() * self.step_size() <= _SHORT) or not call.is_eager():
            return _at_once(self)

        def stage(function: Callable, **arguments: Any) -> Call:
            hot = function is _advance and self.step_size() > _TINY_STEP
            options = (LIGHT if hot else UNOPTIMIZED) if brief else ()
            call = Call.of(function, {"job": job, **arguments}, options=options, poisons=False)
            return call.on(device)

        device, job = call.device(), self if brief else jax.tree.map(_placed, self)
        if not any(getattr(leaf, "committed", False) for leaf in call.leaves):
            _compile_together(stage)
        state, done, steps = stage(_begin).run(), False, _FIRST_TURN // self.step_size() + 1.0
        while not done:
            started = time.perf_counter()
            state, done = stage(_advance, state=state, steps=np.int32(steps)).run()
            growth = min(_TURN_SECONDS / (time.perf_counter() - started), 32)
            steps = min(max(steps * growth, 1), _ALL_STEPS)
        return stage(_finish, state=state).run()


def _placed(leaf: Any) -> Any:
    """On the device, so that it is not sent there again at every turn."""
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) else leaf


def _begin(job: Job, device: Device) -> Any:
    return job.begin(device)


def _advance(job: Job, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
    return job.advance(state, steps, device)


def _finish(job: Job, state: Any, device: Device) -> Any:
    return job.finish(state, device)


@verb()
def _at_once(job: Job, device: Device) -> Any:
    return job.finish(job.advance(job.begin(device), jnp.int32(_ALL_STEPS), device)[0], device)


def _compile_together(stage: Callable[..., Call]) -> None:
    """If a job's programs are new, each compiles in a thread while Python traces the next."""

    def start(call: Call) -> Any:
        lowered = call.program().lower(*call.leaves)
        pool.submit(lowered.compile)
        return lowered.out_info[0]

    misses, begin = compiled.cache_info().misses, stage(_begin)
    begin.program()
    if compiled.cache_info().misses > misses:
        with ThreadPoolExecutor() as pool:
            state = start(begin)
            start(stage(_advance, state=state, steps=np.int32(0)))
            start(stage(_finish, state=state))
