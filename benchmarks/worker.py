"""A process for one library, since some change JAX's configuration or bring their own threads."""

import importlib
import logging
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks import memory
from benchmarks.case import JAX_LIBRARIES, Answer, Entrant, Trial

#: Short calls are repeated for this long, and their mean is one sample.
SAMPLE_SECONDS = 0.03
TIMEOUT_SECONDS = 300


class Failure(Exception):
    """An entrant raised, hung or took its process down."""


class Worker:
    """Calls the methods of a `Bench` in another process, which starts on first use."""

    def __init__(self) -> None:
        self._process: Any = None

    def __call__(self, method: str, *args: Any) -> Any:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((method, args))
            if not self._pipe.poll(TIMEOUT_SECONDS):
                self.stop()
                raise Failure(f"no answer in {TIMEOUT_SECONDS} s")
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise Failure(f"its process ended with code {self.stop()}") from None
        if isinstance(reply, Failure):
            raise reply
        return reply

    def clear(self) -> None:
        if self._process is not None:
            self("clear")

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        self._pipe.close()  # Which ends a process that is listening.
        process.join(5)
        process.kill()
        process.join()
        return process.exitcode


class Bench:
    """The trials of the current case, by label."""

    def __init__(self) -> None:
        self._trials: dict[str, Trial] = {}

    def device(self) -> tuple[str, str]:
        device = importlib.import_module("jax").local_devices()[0]
        return device.platform, device.device_kind

    def first(self, entrant: Entrant, problem: Any) -> tuple[float, int | None, Answer]:
        """Set up and call once: the seconds, the peak memory and the answer."""
        setup = entrant.setup
        if isinstance(setup, str):
            module = importlib.import_module(f"benchmarks.libraries.{entrant.library}")
            setup = getattr(module, setup)
        trial = setup(problem, **entrant.options)
        if entrant.library in JAX_LIBRARIES:
            trial = _awaited(trial)
        self._trials[entrant.label] = trial
        peak = memory.watch()
        seconds, result = _time(trial)
        return seconds, peak(), {k: np.asarray(v) for k, v in trial.answer(result).items()}

    def again(self, label: str, watch: bool) -> tuple[float, int | None]:
        """One sample of the warm time and, if asked, the peak memory of a warm call."""
        peak = memory.watch() if watch else lambda: None
        times = [_time(self._trials[label])[0]]
        used, spent = peak(), times[0]
        while spent < SAMPLE_SECONDS:
            times.append(_time(self._trials[label])[0])
            spent += times[-1]
        return float(np.mean(times[1:] or times)), used

    def clear(self) -> None:
        """Forget the case, so that the next neither inherits its programs nor its precision."""
        self._trials.clear()
        if jax := sys.modules.get("jax"):
            jax.clear_caches()
            jax.config.update("jax_enable_x64", False)


def _awaited(trial: Trial) -> Trial:
    wait = importlib.import_module("jax").block_until_ready
    return trial._replace(run=lambda: wait(trial.run()))


def _time(trial: Trial) -> tuple[float, Any]:
    start = time.perf_counter()
    result = trial.run()
    return time.perf_counter() - start, result


def _serve(pipe: Connection) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share one card.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.dup2(2, 1)  # Standard output is the table's.
    warnings.simplefilter("ignore")  # Peers warn of every fit that is stopped early.
    logging.disable(logging.WARNING)
    bench = Bench()
    while True:
        try:
            method, args = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(getattr(bench, method)(*args))
        except Exception as error:
            traceback.print_exc(limit=-3)
            pipe.send(Failure(f"{type(error).__name__}: {error}".splitlines()[0][:200]))
