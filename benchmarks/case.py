"""What a benchmark is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

#: Named arrays. Two answers are compared on the names that both have.
Answer = Mapping[str, Any]

#: Import names.
JAX_LIBRARIES = ("jbayes", "dynamax", "gmmx")
LIBRARIES = (
    *JAX_LIBRARIES,
    "hmmlearn",
    "sklearn",
    "bkmeans",
    "faiss",
    "stepmix",
    "statsmodels",
    "numba",
    "torch",
    "numpy",
)


class Trial(NamedTuple):
    """The call to time, and how to read its result afterwards."""

    run: Callable[[], Any]
    answer: Callable[[Any], Answer]


@dataclass(frozen=True)
class Entrant:
    """One library's way to do a case, run in that library's process."""

    library: str
    #: A function in `benchmarks.libraries.<library>` by name, or any module-level function.
    #: `setup(problem, **options)` returns a `Trial`.
    setup: str | Callable[..., Trial]
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Tells apart two entrants from one library.
    note: str = ""
    #: A baseline is jbayes doing other work, in place of a peer. An aside is checked, timed and
    #: shown, but takes no part in the ratio.
    role: Literal["racer", "baseline", "aside"] = "racer"

    @property
    def label(self) -> str:
        return f"{self.library} ({self.note})" if self.note else self.library

    @property
    def ours(self) -> bool:
        return self.library == "jbayes" and self.role == "racer"


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    #: "group/details".
    name: str
    #: Makes the data and the start, which every entrant gets a pickled copy of.
    problem: Callable[[], Any]
    #: Peers in order of trust, which settles a tie between answers.
    entrants: Sequence[Entrant]
    #: The least ratio of the fastest peer's time to jbayes'.
    target: float | None = None
    #: The most seconds that jbayes may take, and the most bytes.
    time_limit: float | None = None
    memory_limit: float | None = None
    #: The steps, fits or calls in one run; times are given for one of them.
    units: int = 1
    #: The largest relative difference between answers that agree.
    tolerance: float = 1e-3
    #: Whether to time a new process's first call, compilation included.
    cold: bool = False
    #: Whether the entrants search for an optimum. Then jbayes alone has to match the best answer.
    searches: bool = False
    #: Makes the problem with this many times the rows, for `--scaling`.
    scaled: Callable[[int], Any] | None = None
