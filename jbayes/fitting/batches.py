"""A source of batches, read once for each E-step."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes.data.bases import Masks, raw_inputs, with_bases
from jbayes.data.dataset import Dataset
from jbayes.data.intake import Intake, padded
from jbayes.families import Family
from jbayes.fast.blocks import add_compensated
from jbayes.fast.devices import Device
from jbayes.fitting.excerpts import Excerpt, excerpt_size, take_excerpt
from jbayes.fitting.single_start import name_the_impossible
from jbayes.latent.model import Model, Statistics
from jbayes.numerics.arrays import float_type, take
from jbayes.scoring import receive
from jbayes.verbs import verb

_REMEDY = "pass a list, or an object whose __iter__ starts afresh"
_add = jax.jit(add_compensated)
_zeros = jax.jit(lambda tree: jax.tree.map(jnp.zeros_like, tree))


class Batch(NamedTuple):
    """A batch for `jb.em_stream` that comes with weights or labels."""

    x: Any
    sample_weight: Any = None
    labels: Any = None


@contextlib.contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"batch {number}: {error}") from None


def _stacked(earlier: Any, rows: Any) -> Any:
    return rows if earlier is None else jax.tree.map(lambda *ab: np.concatenate(ab), earlier, rows)


def _extremes(x: np.ndarray) -> np.ndarray:
    x = x.astype(float_type(x), copy=False)
    return np.stack([end.reduce(x, axis=0, initial=np.nan) for end in (np.fmin, np.fmax)])


class Source:
    """The batches, brought to one shape."""

    def __init__(self, model: Model, batches: Iterable, masks: Masks) -> None:
        if isinstance(batches, Iterator):
            kind = type(batches).__name__
            raise ValueError(f"batches is a {kind}, which one pass exhausts: {_REMEDY}")
        self.model, self.batches, self.masks = model, batches, masks
        self.rows = self.units = self.all_rows = 0
        self.complete, self.labelled, self.weighted = True, False, False
        self.totals, self.checked = np.zeros(2), False

    def _intakes(self, masks: Masks) -> Iterator[Intake]:
        for number, batch in enumerate(self.batches):
            x, weight, labels = batch if isinstance(batch, Batch) else Batch(batch)
            if getattr(x, "shape", (1,))[:1] != (0,):
                with _naming(number):
                    reading = {"sample_weight": weight, "labels": labels, "masks": masks}
                    intake = receive(self.model, x, pad=False, fitting=True, **reading)[1]
                yield intake

    def _read(self) -> Iterator[Dataset]:
        for model, data, _, _ in self._intakes(self.masks):
            self.model = model
            yield data.concatenated() if self.model.sequential else data

    def _choose_bases(self) -> None:
        """One for each predictor, from some rows of every batch, and fewer of the later ones."""
        samples: dict[str, list] = {path: [] for path in self.model.linears()}
        for number, intake in enumerate(self._intakes(None)):
            self.model = self.model.restored(intake.model)
            for path, rows in raw_inputs(intake.model, intake.data).items():
                samples[path].append(take(rows, slice(None, None, number // 4 + 1)))
        self.model = with_bases(self.model, samples, self.masks)

    def survey(self) -> tuple[Model, Excerpt]:
        """Find the sizes, and an even sample of the rows that have weight, for the floors.

        Whole batches are searched for extremes only while some column looks constant.
        """
        self.model.check()
        if self.model.linears():
            self._choose_bases()
        kept: Any = None
        extremes: Any = None
        size, stride, passed = excerpt_size(self.model), 1, 0
        for data in self._read():
            n, lengths = data.shape[0], data.period if data.lengths is None else data.lengths
            units = n if data.lengths is None else len(data.lengths)
            self.rows = max(self.rows, n)
            self.units = max(self.units, units)
            self.all_rows += n
            self.complete &= data.complete
            self.labelled |= data.labels is not None
            self.weighted |= data.weight is not None
            weight = np.ones(units) if data.weight is None else np.asarray(data.weight, float)
            self.totals += (weight * lengths).sum(), ((weight > 0) * lengths).sum()

            rows = np.flatnonzero(np.repeat(weight > 0, lengths))
            x = jax.device_get(data.x)
            kept = _stacked(kept, take(x, rows[-passed % stride :: stride]))
            extremes = jax.tree.map(_extremes, _stacked(extremes, kept))
            if not all((low < high).all() for low, high in jax.tree.leaves(extremes)):
                extremes = jax.tree.map(_extremes, _stacked(extremes, take(x, rows)))
            passed += len(rows)
            while len(jax.tree.leaves(kept)[0]) > size:
                kept, stride = jax.tree.map(lambda leaf: leaf[::2], kept), 2 * stride
        if not passed:
            raise ValueError("batches holds no row that counts")
        sample = Dataset(kept, None, None, None, 1, False, self.complete)
        model, excerpt = _excerpt(self.model.anonymous(), sample)
        return model, excerpt._replace(extremes=extremes)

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

    def expect(self, model: Model, gatherer: Family) -> Statistics:
        """Each batch is read and sent while the device still works on the one before."""
        running: Any = None
        for number, data in enumerate(self.uniform()):
            data = jax.device_put(data)
            if not self.checked:
                with _naming(number):
                    _check(self.model, data)
            jax.block_until_ready(running)  # so that no more than two batches wait on the device
            found = _expect(model, gatherer, data)
            running = _add(running or (_zeros(found),) * 2, found)
        self.checked = True
        return running[0]

    def name_the_impossible(self, model: Model) -> None:
        for number, data in enumerate(self.uniform()):
            with _naming(number):
                log_likelihood = _expect(model, model.family, data).log_likelihood
                name_the_impossible(log_likelihood, model, data)


@verb()
def _excerpt(model: Model, sample: Dataset) -> tuple[Model, Excerpt]:
    model, sample = model.checked_with(sample, check_rows=False)
    return model, take_excerpt(model, sample)


@verb()
def _check(model: Model, data: Dataset) -> None:
    model.checked_with(data)


@verb()
def _expect(model: Model, gatherer: Family, data: Dataset, device: Device) -> Statistics:
    return model.e_step(data.cleaned(model.dtype), device)(model, gatherer)
