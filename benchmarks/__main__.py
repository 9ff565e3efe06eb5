"""Time jbayes beside its installed peers, and print a Markdown table.

Every library runs in a process of its own, on the same data from the same start. Answers must
agree before they are timed. The exit status is 1 if jbayes failed or was wrong in any case.
"""

import argparse
import fnmatch
import platform
import sys
from collections.abc import Iterator, Sequence

from benchmarks import cases, machine, report, scaling, sweep
from benchmarks.case import LIBRARIES, Case
from benchmarks.measure import Result, Runner


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    chosen = [case for case in _cases(args) if _matches(case.name, args.patterns)]
    if not chosen:
        parser.error("no case matches; --list shows their names")
    if args.list:
        for case in chosen:
            print(f"{case.name:64} {', '.join(entrant.label for entrant in case.entrants)}")
        return 0
    kind, device = machine.device()
    if args.gpu and kind == "cpu":
        parser.error("--gpu needs an accelerator, and JAX sees none")
    wanted = {entrant.library for case in chosen for entrant in case.entrants}
    wanted &= set(args.only or (["jbayes"] if args.scaling else wanted))
    present = sorted(filter(machine.installed, wanted))

    results = []
    print(report.header(), flush=True)
    for result in _measure(chosen, Runner(present, args.repeats), fresh=kind != "cpu"):
        results.append(result)
        # A sweep is sorted at the end, so until then its rows only show progress.
        print(report.row(result), file=sys.stderr if args.sweep else sys.stdout, flush=True)
    if args.sweep:
        print(*map(report.row, sorted(results, key=lambda r: r.ratio or 0)), sep="\n")
    versions = ", ".join(map(machine.version, sorted({*present, "jax", "numpy"})))
    paragraphs = [
        report.LEGEND,
        scaling.table(results) if args.scaling else report.geometric_means(results),
        report.faults(results),
        f"JAX on {device}; {machine.processor()}. Python {platform.python_version()}, {versions}.",
        f"Missing peers: {', '.join(sorted(wanted - set(present))) or 'none'}.",
    ]
    print("", "\n\n".join(filter(None, paragraphs)), sep="\n")
    return int(any(o.fault and o.entrant.library == "jbayes" for r in results for o in r.outcomes))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="run the cases whose names contain one of these (* is wild)")
    add("--list", action="store_true", help="name the cases and their entrants, and stop")
    add("--only", type=_libraries, metavar="A,B", help=f"among {', '.join(LIBRARIES)}")
    add("--repeats", type=_count, default=5, help="the most warm samples of an entrant (5)")
    add("--seed", type=int, default=0, help="of the sweep (0)")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--scaling", action="store_true", help="jbayes at 1x and 10x the rows, and streamed")
    mode("--gpu", action="store_true", help="cases sized for a GPU")
    mode("--sweep", type=_count, metavar="N", help="N random cases, sorted by ratio")
    return parser


def _libraries(text: str) -> list[str]:
    names = text.lower().replace("scikit-learn", "sklearn").split(",")
    if unknown := set(names) - set(LIBRARIES):
        raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(LIBRARIES)}")
    return names


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def _cases(args: argparse.Namespace) -> list[Case]:
    if args.sweep:
        return sweep.draw(args.sweep, args.seed)
    if args.scaling:
        return scaling.enlarge(cases.collect("CASES"))
    return cases.collect("GPU_CASES" if args.gpu else "CASES")


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatch.fnmatch(name, f"*{pattern}*") for pattern in patterns)


def _measure(chosen: Sequence[Case], runner: Runner, *, fresh: bool) -> Iterator[Result]:
    try:
        for case in chosen:
            yield runner.measure(case)
            if fresh:  # A process neither gives back an accelerator's memory nor resets its peak.
                runner.stop()
    finally:
        runner.stop()


if __name__ == "__main__":
    sys.exit(main())
