"""The course of `jb.kmeans.fit`: rough starts, moves from the best, and one run on all rows."""

from typing import Any

import jax

from jbayes.fast.devices import Device
from jbayes.jobs import Runner
from jbayes.kmeans.lloyd_steps import rough_tol
from jbayes.kmeans.moves import Moves
from jbayes.kmeans.runs import Clustering, Runs
from jbayes.kmeans.seeding import draw_by_importance, explore
from jbayes.numerics.arrays import take

#: For the starts and for the moves: the fewest rows, and the fewest for each cluster.
_SAMPLES = (1024, 16), (8192, 128)


class Search(Runs):
    """Large data are searched on samples."""

    def most_steps(self) -> int:
        return (self.restarts + self.k) * (self.max_iter + 1)

    def _sample_sizes(self) -> list[int]:
        """For the starts and for the moves, as far as those are less than half of the rows."""
        sizes = (max(fewest, each * self.k) for fewest, each in _SAMPLES)
        return [size for size in sizes if len(self.x) > 2 * size]

    def samples(self, device: Device) -> list[tuple[Any, Any]]:
        """Rows and their weights, for each size."""
        x, weights = self.checked_lloyd(device)[:2]
        weights, key = weights.astype(x.dtype), jax.random.fold_in(self.key, 1 << 30)
        sizes = self._sample_sizes()
        importance = explore(key, x, weights, self.k, sizes[0], device)[1]
        sample = draw_by_importance(key, x, weights, importance, sizes[-1])
        return [take(sample, slice(0, None, sizes[-1] // size)) for size in sizes]

    def script(self, runner: Runner) -> Clustering:
        every_row = self.x, self.weights
        samples = runner.stage(self.samples) if self._sample_sizes() else []
        few, more = [*samples, every_row, every_row][:2]
        starts = self._rough(Runs, *few).replace(key=self.key, restarts=self.restarts)
        centers = runner.complete(starts, runner.stage(starts.begin))[1].found.centers
        if self.k > 2 and self.max_iter:  # A swap takes three centres.
            moves = self._rough(Moves, *more).replace(centers=centers)
            centers = runner.complete(moves, runner.stage(moves.begin)).centers
        last = Runs(centers, None, self.x, self.weights, self.tol, self.k, 1, self.max_iter)
        return last.script(runner)

    def _rough(self, kind: type[Runs], x: Any, weights: Any) -> Runs:
        tol = rough_tol(self.k * self.x.size // len(self.x))
        return kind(None, None, x, weights, tol, self.k, 1, self.max_iter, rough=True)
