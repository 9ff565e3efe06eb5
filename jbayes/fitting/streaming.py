"""`jb.em_stream`: the EM loop on the host, for data that do not fit in memory."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.data.dataset import Dataset, Excerpt
from jbayes.data.intake import padded
from jbayes.families import Family
from jbayes.fitting.expectation_maximization import MAX_ITER, TOL, Schedule, name_the_impossible
from jbayes.fitting.loop import Problem, run_em
from jbayes.fitting.options import excerpt_size, make_rules, read_options
from jbayes.fitting.result import Fit, conclude
from jbayes.models.base import Model, Statistics
from jbayes.models.scoring import receive
from jbayes.numerics.blocks import add_compensated
from jbayes.numerics.progress import reporter
from jbayes.numerics.verbs import shapes, verb


class Batch(NamedTuple):
    """A batch for `jb.em_stream` that comes with weights or labels."""

    x: Any
    sample_weight: Any = None
    labels: Any = None


def em_stream(
    model: Model,
    batches: Iterable,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    accelerate: bool = True,
    fixed: dict[str, Any] | None = None,
    prior: dict[str, Any] | None = None,
    floor: Any = None,
    progress: bool = False,
) -> Fit:
    """`jb.em` over a source of batches, which is read once to survey it and once for each step.

    A batch is whatever `jb.em` takes as `x`, or a `jb.Batch`. An HMM's batches hold whole
    sequences. They may differ in size: all are padded to the largest, so the E-step compiles once.

    >>> x = jb.datasets.earthquakes()
    >>> start = jb.Mixture(jb.Poisson([10.0, 30.0]), weights=[0.5, 0.5])
    >>> print(jb.em_stream(start, [x[:60], x[60:]]).log_likelihood.round(2))
    -360.37
    """
    if isinstance(batches, Iterator):
        raise ValueError(
            f"batches is a {type(batches).__name__}, which one pass exhausts: {_REMEDY}"
        )
    Schedule(max_iter, accelerate).checked(tol)
    options, source = read_options(fixed, prior, floor), _Source(model, batches)
    model, excerpt = source.survey()
    rules = make_rules(model, model, excerpt, options)
    model.family.check_rules(model.family_field, rules.under(model.family_field))
    report = reporter("EM") if progress else lambda *_: None
    problem = Problem(source.expect, while_loop=_host_loop, report=report)
    run = run_em(
        problem, model, rules, tol, jnp.asarray(True), max_iter=max_iter, accelerate=accelerate
    )
    report(0, True)
    if run.best.log_likelihood == -jnp.inf:
        for number, data in enumerate(source.uniform()):
            with _naming(number):
                name_the_impossible(
                    None, _expect(model, model.family, data).log_likelihood, model, data
                )
    return _conclude(run, model, options, jnp.asarray(source.totals, run.trace.dtype))


_REMEDY = "pass a list, or an object whose __iter__ starts afresh"
_conclude, _add = jax.jit(conclude), jax.jit(add_compensated)
_zeros = jax.jit(lambda tree: jax.tree.map(jnp.zeros_like, tree))


def _host_loop(goes_on: Callable, step: Callable, state: Any) -> Any:
    while goes_on(state):
        state = step(state)
    return state


@contextlib.contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"batch {number}: {error}") from None


class _Source:
    """The batches, brought to one shape."""

    def __init__(self, model: Model, batches: Iterable) -> None:
        self.model, self.batches = model, batches
        self.rows = self.units = self.all_rows = 0
        self.complete, self.labelled, self.weighted = True, False, False
        self.totals, self.checked = np.zeros(2), False

    def _read(self) -> Iterator[Dataset]:
        for number, batch in enumerate(self.batches):
            x, weight, labels = batch if isinstance(batch, Batch) else Batch(batch)
            if getattr(x, "shape", (1,))[:1] == (0,):
                continue
            with _naming(number):
                self.model, intake = receive(
                    self.model, x, sample_weight=weight, labels=labels, pad=False
                )
            yield intake.data.concatenated() if self.model.sequential else intake.data

    def survey(self) -> tuple[Model, Excerpt]:
        """Find the sizes, and an even sample of the rows that have weight, for the floors."""
        self.model.check()
        kept: Any = None
        size, stride, passed = excerpt_size(self.model), 1, 0
        for data in self._read():
            n, lengths = data.shape[0], data.period if data.lengths is None else data.lengths
            units = n if data.lengths is None else len(data.lengths)
            self.rows, self.units, self.all_rows = (
                max(self.rows, n),
                max(self.units, units),
                self.all_rows + n,
            )
            self.complete &= data.complete
            self.labelled |= data.labels is not None
            self.weighted |= data.weight is not None
            weight = np.ones(units) if data.weight is None else np.asarray(data.weight, float)
            self.totals += (weight * lengths).sum(), ((weight > 0) * lengths).sum()

            rows = np.flatnonzero(np.repeat(weight > 0, lengths))
            new = jax.tree.map(
                lambda leaf, at=rows[-passed % stride :: stride]: np.asarray(leaf)[at], data.x
            )
            kept = (
                new
                if kept is None
                else jax.tree.map(lambda *parts: np.concatenate(parts), kept, new)
            )
            passed += len(rows)
            while len(jax.tree.leaves(kept)[0]) > size:
                kept, stride = jax.tree.map(lambda leaf: leaf[::2], kept), 2 * stride
        if not passed:
            raise ValueError("batches holds no row that counts")
        sample = Dataset(kept, None, None, None, 1, False, self.complete)
        return _excerpt(self.model, sample)

    def uniform(self) -> Iterator[Dataset]:
        rows = 0
        for data in self._read():
            rows += data.shape[0]
            if data.shape[0] > self.rows:
                raise ValueError("batches changed between passes: each must give the same batches")
            if self.labelled and data.labels is None:
                data = data.replace(labels=np.full(data.shape, -1, np.float32))
            if self.weighted and data.weight is None:
                units = data.shape[0] if data.lengths is None else len(data.lengths)
                data = data.replace(weight=np.ones(units, np.float32))
            yield padded(data, self.rows, self.units, self.model.sequential).replace(
                complete=self.complete
            )
        if rows != self.all_rows:
            raise ValueError(
                f"batches was exhausted or changed: it gave {self.all_rows} rows, then {rows}: "
                + _REMEDY
            )

    def expect(self, model: Model, about: Family) -> Statistics:
        """Each batch is read and sent while the device still works on the one before."""
        running: Any = None
        for number, data in enumerate(self.uniform()):
            data = jax.device_put(data)
            if not self.checked:
                with _naming(number):
                    _check(self.model, data)
            jax.block_until_ready(running)  # so that no more than two batches wait on the device
            found = _expect(model, about, data)
            running = _add(running or (_zeros(found),) * 2, found)
        self.checked = True
        return running[0]


@verb()
def _excerpt(model: Model, sample: Dataset) -> tuple[Model, Excerpt]:
    model, sample = model.meet(sample, check_rows=False)
    return model, sample.excerpt(sample.shape[0])


@verb()
def _check(model: Model, data: Dataset) -> None:
    model.meet(data)


@verb(tuned=True)
def _expect(model: Model, about: Family, data: Dataset) -> Statistics:
    data = data.cleaned(next(iter(model.values().values())).dtype)
    return model.expect(model.arrange(data, shapes()), about)
