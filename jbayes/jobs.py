"""Long work, in stages that compile apart and return to Python, so that Ctrl-C stops it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.numerics.arrays import select
from jbayes.numerics.batching import anywhere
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

    def script(self, runner: "Runner") -> Any:
        """The stages in order. It may only pass arrays from one to the next, and read shapes."""
        return runner.stage(self.finish, state=runner.complete(self, runner.stage(self.begin)))

    def run(self) -> Any:
        """The result. An eager call gets there stage by stage."""
        call, brief = Call.of(type(self).begin, {"self": self}), self.is_brief()
        if (not brief and self.most_steps() * self.step_size() <= _SHORT) or not call.is_eager():
            return _at_once(self)
        job = self if brief else jax.tree.map(_placed, self)
        runner, misses = _Eager(call.device(), brief), compiled.cache_info().misses
        runner.call(job.begin, {}).program()
        is_new = compiled.cache_info().misses > misses
        if is_new and not any(getattr(leaf, "committed", False) for leaf in call.leaves):
            with ThreadPoolExecutor() as pool:
                job.script(_Rehearsal(runner, pool))
        return job.script(runner)


def _placed(leaf: Any) -> Any:
    """On the device, so that it is not sent there again at every turn."""
    return jax.device_put(leaf) if isinstance(leaf, np.ndarray) else leaf


@verb()
def _at_once(job: Job, device: Device) -> Any:
    return job.script(Runner(device))


class Runner:
    """Follows a script within one traced program."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def stage(self, method: Callable, **arguments: Any) -> Any:
        """Call a method of a `Struct`, which also takes the `device`."""
        return method(**arguments, device=self.device)

    def complete[S](self, job: Job, state: S) -> S:
        """`job.advance` to its last state."""
        return self.stage(job.advance, state=state, steps=jnp.int32(_ALL_STEPS))[0]

    def repeat[S](self, body: Callable[[S], tuple[S, Array]], state: S) -> S:
        """Apply `body` once, and again while it says so."""
        start = state, jnp.asarray(True)
        return lax.while_loop(lambda now: now[1], lambda now: body(now[0]), start)[0]

    def when[S](self, flag: Array, body: Callable[[S], S], state: S, seldom: bool = False) -> S:
        """`body(state)` if `flag`. What is `seldom` needed is not compiled ahead."""
        return lax.cond(anywhere(flag), lambda: select(flag, body(state), state), lambda: state)


class _Eager(Runner):
    """Follows a script in Python, with a program for each stage."""

    def __init__(self, device: Device, brief: bool) -> None:
        self.device, self.brief = device, brief

    def call(self, method: Any, arguments: dict) -> Call:
        owner, function = method.__self__, method.__func__
        hot = function.__name__ == "advance" and owner.step_size() > _TINY_STEP
        options = (LIGHT if hot else UNOPTIMIZED) if self.brief else ()
        call = Call.of(function, {"self": owner, **arguments}, options=options, poisons=False)
        return call.on(self.device)

    def stage(self, method: Callable, **arguments: Any) -> Any:
        return self.call(method, arguments).run()

    def complete[S](self, job: Job, state: S) -> S:
        done, steps = False, _FIRST_TURN // job.step_size() + 1.0
        while not done:
            started = time.perf_counter()
            state, done = self.stage(job.advance, state=state, steps=np.int32(steps))
            growth = min(_TURN_SECONDS / (time.perf_counter() - started), 32)
            steps = min(max(steps * growth, 1), _ALL_STEPS)
        return state

    def repeat[S](self, body: Callable[[S], tuple[S, Array]], state: S) -> S:
        state, again = body(state)
        while again:
            state, again = body(state)
        return state

    def when[S](self, flag: Array, body: Callable[[S], S], state: S, seldom: bool = False) -> S:
        return body(state) if flag else state


class _Rehearsal(Runner):
    """Goes through a script with shapes alone. Each stage compiles while Python traces the next."""

    def __init__(self, eager: _Eager, pool: ThreadPoolExecutor) -> None:
        self.device, self.eager, self.pool = eager.device, eager, pool
        self.started: dict[Any, Any] = {}

    def stage(self, method: Callable, **arguments: Any) -> Any:
        call = self.eager.call(method, arguments)
        if (program := call.program()) not in self.started:
            self.started[program] = program.lower(*call.leaves)
            self.pool.submit(self.started[program].compile)
        return self.started[program].out_info[0]

    def complete[S](self, job: Job, state: S) -> S:
        return self.stage(job.advance, state=state, steps=np.int32(0))[0]

    def repeat[S](self, body: Callable[[S], tuple[S, Array]], state: S) -> S:
        return body(state)[0]

    def when[S](self, flag: Array, body: Callable[[S], S], state: S, seldom: bool = False) -> S:
        return state if seldom else body(state)
