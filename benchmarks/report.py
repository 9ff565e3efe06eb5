"""Results as Markdown."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.measure import Outcome, Result

COLUMNS = ("Case", "jbayes", "Fastest peer", "Ratio", "Target", "Other entrants")
LEGEND = (
    "Times are medians, for one step where a case iterates (and one fit, in a batch). In brackets: "
    "what the first call took beyond a warm one, and the peak memory of a call beyond its data."
)


def header(columns: Sequence[str] = COLUMNS) -> str:
    return f"{line(columns)}\n{line('---' for _ in columns)}"


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{_number(seconds / size)} {unit}"


def row(result: Result) -> str:
    ours, peer = result.fastest(ours=True), result.fastest(ours=False)
    others = [o for o in result.outcomes if o is not ours and o is not peer]
    units = result.case.units
    return line(
        [
            result.case.name,
            cell(ours, units).removeprefix("jbayes ") if ours else "",
            cell(peer, units) if peer else "",
            f"{_number(result.ratio)}x" if result.ratio else "",
            _targets(result),
            "; ".join(cell(outcome, units) for outcome in others),
        ]
    )


def cell(outcome: Outcome, units: int) -> str:
    if outcome.fault:
        return f"{outcome.entrant.label} **{outcome.fault.partition(':')[0]}**"
    costs = []
    if outcome.compile_seconds is not None:
        costs.append(f"{outcome.compile_seconds:.1f} s")
    if outcome.memory is not None:
        costs.append(f"{outcome.memory / 1e6:,.0f} MB")
    brackets = f" [{', '.join(costs)}]" if costs else ""
    reached = "" if outcome.objective is None else f" to {outcome.objective:,.0f}"
    return f"{outcome.entrant.label} {duration(outcome.seconds / units)}{reached}{brackets}"


def geometric_means(results: Sequence[Result]) -> str:
    """One for the searches, and one for the races over the same steps."""
    tables = ([r for r in results if r.case.searches is searches] for searches in (True, False))
    return "\n\n".join(filter(None, map(_geometric_mean, tables)))


def _geometric_mean(results: Sequence[Result]) -> str:
    """Over the races with a peer: not those against the clock, or against jbayes itself."""
    groups = defaultdict(list)
    for result in results:
        case = result.case
        against_itself = any(entrant.role == "baseline" for entrant in case.entrants)
        if result.ratio and not against_itself and not (case.time_limit and not case.target):
            groups[case.name.partition("/")[0]].append(result.ratio)
    ratios = [ratio for group in groups.values() for ratio in group]
    if not ratios:
        return ""
    parts = ", ".join(f"{g} {_number(statistics.geometric_mean(r))}x" for g, r in groups.items())
    return (
        f"Geometric mean of {len(ratios)} ratios to a peer: "
        f"**{_number(statistics.geometric_mean(ratios))}x** ({parts}). "
        f"Lowest: {_number(min(ratios))}x."
    )


def faults(results: Sequence[Result]) -> str:
    return "\n".join(
        f"- {result.case.name}, {outcome.entrant.label} {outcome.fault}"
        for result in results
        for outcome in result.outcomes
        if outcome.fault
    )


def _targets(result: Result) -> str:
    case, ours = result.case, result.fastest(ours=True)
    # Each goal, with what was reached as a share of it, if that was measured.
    goals: list[tuple[str, float | None]] = []
    if case.target:
        goals.append((f"{_number(case.target)}x", result.ratio and result.ratio / case.target))
    if case.time_limit:
        share = case.time_limit * case.units / ours.seconds if ours else None
        goals.append((duration(case.time_limit), share))
    if case.memory_limit:
        share = case.memory_limit / ours.memory if ours and ours.memory else None
        goals.append((f"{case.memory_limit / 1e6:,.0f} MB", share))
    return ", ".join(f"{goal} **missed**" if share and share < 1 else goal for goal, share in goals)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
