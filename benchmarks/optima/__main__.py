"""Fit 200 generated problems, and count how often jbayes and its peers reach the optimum.

The optimum is what EM reaches from the true parameters. A peer takes the best of ten default
starts, and `jb.em` then finishes its fit, so that it is not marked down for stopping early.
"""

import argparse
import importlib
import logging
import sys
import warnings
from collections import defaultdict
from typing import Any

import jax
import numpy as np

from benchmarks import report
from benchmarks.agreement import reaches
from benchmarks.libraries import jbayes
from benchmarks.optima.puzzles import Puzzle, puzzles
from benchmarks.problems import Problem
from benchmarks.races import capable
from jbayes.sklearn import from_hmmlearn, from_sklearn

PEERS = ("sklearn", "hmmlearn", "stepmix")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optima", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the problems and the keys (0)")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # Peers warn of every fit that is stopped early.
    logging.disable(logging.WARNING)
    by_peer = defaultdict(list)
    for number, puzzle in enumerate(puzzles(args.seed)):
        peer = next((peer for peer in capable("fit", puzzle.problem.spec) if peer in PEERS), None)
        peer = None if args.alone else peer
        by_peer[peer or "none"].append(_solve(puzzle, 1000 * args.seed + number, peer))
    print(report.header(("Peer", "Problems", "jbayes reaches", "The peer reaches")))
    for peer, solved in by_peer.items():
        print(report.line([peer, str(len(solved)), *map(_rate, zip(*solved, strict=True))]))
    ours = [solved[0] for group in by_peer.values() for solved in group]
    print(report.line(["all", str(len(ours)), _rate(ours), ""]))


def _rate(reached: Any) -> str:
    return "" if None in reached else f"{sum(reached)} ({np.mean(reached):.1%})"


def _solve(puzzle: Puzzle, seed: int, peer: str | None) -> tuple[bool, bool | None]:
    problem = puzzle.problem
    best = _finished(problem, jbayes.model_with(problem, puzzle.spread))
    ours = float(jbayes.fit(problem, seed=seed).run().log_likelihood)
    if not reaches(ours, best):
        print(f"{puzzle}: {best - ours:.1f} nats short", file=sys.stderr)
    if peer is None:
        return reaches(ours, best), None
    try:
        with jax.enable_x64():  # Without it, the peers often fail.
            precise = problem._replace(x=problem.x.astype(float))
            theirs = _finished(precise, _peers_fit(peer, precise))
    except (ValueError, TypeError) as error:
        print(f"{puzzle}: {peer} failed: {error}", file=sys.stderr)
        theirs = -np.inf
    return reaches(ours, best), reaches(theirs, best)


def _finished(problem: Problem, start: Any) -> float:
    return float(jbayes.converge(problem, start).run().log_likelihood)


def _peers_fit(peer: str, problem: Problem) -> Any:
    """As a model of jbayes."""
    fitted = importlib.import_module(f"benchmarks.libraries.{peer}").fit(problem, starts=10).run()
    if peer != "stepmix":
        return from_sklearn(fitted) if peer == "sklearn" else from_hmmlearn(fitted[1])
    found = fitted.get_parameters()
    location = found["measurement"]["pis"].reshape(problem.location.shape)
    return jbayes.model_with(problem._replace(location=location, weights=found["weights"]), None)


if __name__ == "__main__":
    main()
