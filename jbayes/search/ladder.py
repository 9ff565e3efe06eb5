"""The ever larger sets of rows on which large data are searched."""

import math
from typing import NamedTuple

import numpy as np

from jbayes.families import Family
from jbayes.latent.model import Model

#: A sample is worth drawing from so many times its rows.
_WORTH_SAMPLING = 2
#: The fewest rows on which moves are judged, and how many times more rows settle a doubt.
_FOR_MOVES, _CLOSER = 8192, 8


class Rung(NamedTuple):
    """What is done on one set of rows."""

    #: Of the sample, or None for all rows.
    size: int | None
    starts: bool = False
    moves: bool = False
    #: The most samples to draw: one more whenever moves have changed the model.
    samples: int = 0
    #: Runs stop once a few steps gain fewer nats of these rows. At 0, they go on to `tol`.
    slight: float = 0.05
    #: The nats of these rows by which a move, or a later start, has to win. Less may be chance.
    clear: float = 0.01
    #: Whether it is skipped if the last rung left no doubt that no move pays.
    settles_doubt: bool = False


ONLY_RUNG = Rung(None, starts=True, moves=True, slight=0.0)


def count_parameters(family: Family) -> tuple[int, int]:
    """The free parameters of one component, and those that all share."""
    counts = [0, 0]
    for value, constraint, shared, _ in family.parameters().values():
        counts[shared] += int(constraint.count(np.zeros(value.shape[not shared :], bool)))
    return counts[0], counts[1]


def overfit(family: Family) -> float:
    """About the most nats that a spare component gains from the accidents of a sample."""
    return count_parameters(family)[0] / 2 + 10


def fewest_rows(family: Family) -> float:
    """A component with fewer rows may owe its fit to their lying close together by chance."""
    return 2 * math.sqrt(count_parameters(family)[0]) + 3


def rungs(model: Model, rows: int, moves: bool) -> list[Rung]:
    """No rungs if the data have too few `rows` to be sampled."""

    def sample(size: int) -> int | None:
        return size if rows > _WORTH_SAMPLING * size else None

    def for_moves(size: int) -> Rung:
        if sample(size) is None:
            return Rung(None, moves=True, clear=0.2)
        return Rung(size, moves=True, clear=overfit(model.family))

    if not (first := sample(_rows_for_starts(model))):
        return []
    ladder = [Rung(first, starts=True, slight=1.0, clear=model.size / 8)]
    second = max(2 * first, _FOR_MOVES)
    if moves and sample(second):
        closer = for_moves(_CLOSER * second)._replace(settles_doubt=True)
        ladder += [for_moves(second)._replace(samples=2), closer]
    elif moves:
        ladder.append(for_moves(second))
    return [*ladder, Rung(None, slight=0.0)]


def _rows_for_starts(model: Model) -> int:
    """Enough to tell this many components of this many parameters apart."""
    own, shared = count_parameters(model.family)
    rows = model.size * max(64, 20 * math.sqrt(own)) + 20 * math.sqrt(shared)
    return 1024 * math.ceil(max(rows / 1024, 4 if model.sequential else 2))
