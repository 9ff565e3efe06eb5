"""How jbayes' time and memory grow with the rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchmarks import report
from benchmarks.case import Case, Entrant
from benchmarks.measure import Result
from benchmarks.problems import Spec, generate

FACTOR = 10

STREAMED = Case(
    "mixture/em_stream/full-n100000000-k8-d2",
    partial(generate, Spec("full", 1_000_000, k=8, d=2)),
    [Entrant("jbayes", "em_stream", {"batches": 100, "steps": 3})],
    memory_limit=1e9,
    units=3,
    cold=True,
)


def enlarge(cases: Sequence[Case]) -> list[Case]:
    """Each large case at its own size and a larger one, and then the streamed fit."""
    pairs = [
        replace(
            case,
            name=f"{case.name}@{factor}x",
            problem=partial(case.scaled, factor),
            entrants=[entrant for entrant in case.entrants if entrant.ours],
            target=None,
        )
        for case in cases
        if case.scaled
        for factor in (1, FACTOR)
    ]
    return [*pairs, STREAMED]


def table(results: Sequence[Result]) -> str:
    """The growth in time of each case that was run at both sizes."""
    best = {result.case.name: result.fastest(ours=True) for result in results}
    rows = [report.header(("Case", f"Time for {FACTOR}x the rows"))]
    for name, small in best.items():
        stem = name.removesuffix("@1x")
        if small and (large := best.get(f"{stem}@{FACTOR}x")):
            rows.append(report.line((stem, f"{large.seconds / small.seconds:.1f}x")))
    return "\n".join(rows) if rows[1:] else ""
