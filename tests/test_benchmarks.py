"""The benchmark command's bookkeeping, and that its entrants do the same work. Nothing is timed."""

import importlib
import operator
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import jbayes as jb
from benchmarks import cases, report, scaling, sweep
from benchmarks.__main__ import main
from benchmarks.agreement import difference, objections, shortfalls
from benchmarks.calls.call import every_call
from benchmarks.case import LIBRARIES, Case, Entrant
from benchmarks.measure import Outcome, Result, Runner
from benchmarks.optima.puzzles import puzzles
from benchmarks.problems import CHAINS, FAMILIES, Spec, generate
from benchmarks.restaurants import Restaurant

SMALL = Spec("diag", 200, k=2, d=2)


def answer(library, verb, spec, **options):
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    trial = getattr(module, verb)(generate(spec), **options)
    with np.errstate(divide="ignore"):
        return trial.answer(trial.run())


def result(name, ours, peer, role="racer", **fields):
    entrants = [Entrant("jbayes", "em"), Entrant("numpy", "em", role=role)]
    outcomes = [Outcome(e, t + 1, [t]) for e, t in zip(entrants, (ours, peer), strict=True)]
    return Result(Case(name, dict, entrants, **fields), outcomes)


@pytest.mark.parametrize("chain", [None, *CHAINS])
@pytest.mark.parametrize("family", FAMILIES)
def test_problems_are_repeatable_and_start_from_probabilities(family, chain):
    spec = Spec(family, 30, k=3, d=2, chain=chain, sequences=4, ragged=1, batch=2, missing=0.1)
    problem = generate(spec)
    np.testing.assert_array_equal(problem.x, generate(spec).x)
    assert problem.x.shape == (2, problem.lengths.sum(), 2)
    assert np.isnan(problem.x).any()
    law = problem.transition if chain else problem.weights
    np.testing.assert_allclose(law.sum(-1), 1, rtol=1e-6)
    assert law.min() >= 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")
@pytest.mark.parametrize("verb", ["em", "log_likelihood", "posterior", "viterbi"])
@pytest.mark.parametrize(
    ("family", "chain"), [("diag", "dense"), ("poisson", "left-to-right"), ("multinomial", "ring")]
)
def test_numpy_agrees_with_hmmlearn(verb, family, chain):
    spec = Spec(family, 40, k=3, d=3, chain=chain, sequences=4, ragged=0.5)
    options = {"steps": 3} if verb == "em" else {}
    ours, theirs = (answer(library, verb, spec, **options) for library in ("numpy", "hmmlearn"))
    assert ours.keys() == theirs.keys()
    assert difference(ours, theirs) < 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("library", ["numpy", "jbayes"])
@pytest.mark.slow
def test_the_same_number_of_steps_is_taken_as_by_scikit_learn(library):
    ours = answer(library, "em", SMALL, steps=2)
    assert difference(ours, answer("sklearn", "em", SMALL, steps=2)) < 1e-4
    assert difference(ours, answer("sklearn", "em", SMALL, steps=3)) > 1e-3


def test_the_majority_is_right_and_the_most_trusted_breaks_a_tie():
    right, wrong = {"mean": np.ones(2)}, {"mean": np.array([1, 1.1])}
    assert list(objections({"a": wrong, "b": right, "c": right}, 1e-3)) == ["a"]
    assert list(objections({"a": right, "b": wrong}, 1e-3)) == ["b"]
    assert list(objections({"a": {"mean": np.array([1, np.nan])}, "b": right}, 1e-3)) == ["a"]
    assert difference({"path": [0, 1, 9, 1]}, {"path": [0, 1, 2, 1]}) == 0.25


@pytest.mark.slow
def test_wrong_raising_and_dying_entrants_are_reported_and_not_timed():
    good = Entrant("numpy", "em", {"steps": 3})
    entrants = [
        replace(good, setup=sys.exit, options={}, note="dies"),
        good,
        replace(good, options={"steps": 1}, note="lazy"),
        replace(good, setup=operator.neg, options={}, note="raises"),
        Entrant("faiss", "lloyd"),
    ]
    runner = Runner(["numpy"], repeats=1)
    try:
        measured = runner.measure(Case("a/b", lambda: generate(SMALL), entrants))
    finally:
        runner.stop()
    dies, sound, lazy, raises = measured.outcomes
    assert "process ended with code 1" in dies.fault
    assert "differs from numpy" in lazy.fault
    assert "TypeError" in raises.fault
    assert measured.fastest(ours=False) is sound
    assert not (dies.samples or lazy.samples or raises.samples)
    assert "numpy (lazy) **wrong**" in report.row(measured)
    assert len(report.faults([measured]).splitlines()) == 3


def test_the_table_gives_ratios_missed_targets_and_their_geometric_mean():
    met, missed = result("a/met", 1, 8, target=4), result("b/missed", 1, 2, target=4, units=10)
    assert report.row(met) == "| a/met | 1 s [1.0 s] | numpy 8 s | 8x | 4x |  |"
    assert "| 100 ms [1.0 s] | numpy 200 ms | 2x | 4x **missed** |" in report.row(missed)
    clock, own = result("c/clock", 2, 99, time_limit=1), result("c/own", 1, 99, role="baseline")
    assert "1 s **missed**" in report.row(clock)
    assert "**4x** (a 8x, b 2x)" in report.geometric_means([met, missed, clock, own])
    assert result("c/aside", 1, 99, role="aside").ratio is None
    assert "| a/b | 12.0x |" in scaling.table([result("a/b@1x", 1, 1), result("a/b@10x", 12, 1)])


def test_a_search_has_to_match_the_best_answer_and_its_peers_need_not():
    fits = {
        name: {"log_likelihood": value} for name, value in {"a": -9, "b": -9.9, "c": -11}.items()
    }
    assert shortfalls(fits, ["a", "b"]) == {} and list(shortfalls(fits, ["b", "c"])) == ["c"]
    runs = {
        name: {"inertia": [value]} for name, value in {"a": 1e3, "b": 1000.9, "c": 1002}.items()
    }
    assert list(shortfalls(runs, ["a", "b", "c"])) == ["c"]


def test_puzzles_are_repeatable_and_cover_every_family_and_trap():
    drawn = list(puzzles(0))
    assert len(drawn) == 200 and {puzzle.problem.spec.family for puzzle in drawn} == set(FAMILIES)
    assert len({trap for puzzle in drawn for trap in puzzle.traps}) == 6
    np.testing.assert_array_equal(next(puzzles(0)).problem.x, drawn[0].problem.x)


def test_seatings_are_checked_against_their_law():
    tables = jb.crp.sample(jax.random.key(0), 20_000, 1.0, 0.7)
    Restaurant(0.7, 20_000).check([tables])
    with pytest.raises(ValueError, match="were expected"):
        Restaurant(0.4, 20_000).check([tables])


def test_every_suite_has_distinct_names_and_known_libraries():
    default = cases.collect("CASES")
    for suite in (default, cases.collect("GPU_CASES"), scaling.enlarge(default), sweep.draw(50, 0)):
        assert len({case.name for case in suite}) == len(suite) > 0
        for case in suite:
            assert len({entrant.label for entrant in case.entrants}) == len(case.entrants)
            assert {entrant.library for entrant in case.entrants} <= set(LIBRARIES)
            assert any(entrant.ours for entrant in case.entrants)


def test_a_sweep_depends_on_its_seed_and_not_on_its_length():
    short, long, other = ([c.name for c in sweep.draw(*how)] for how in [(5, 1), (9, 1), (5, 2)])
    assert short == long[:5] != other


def test_one_round_of_a_sweep_reaches_every_call():
    names = {case.name.split("/")[1] for case in sweep.draw(2 * len(every_call()), 0)}
    assert names >= every_call().keys()


def test_patterns_pick_cases(capsys):
    assert main(["--list", "hmm/vit*k64", "restaurant/"]) == 0
    groups = [line.split("/")[0] for line in capsys.readouterr().out.splitlines()]
    assert groups == ["hmm", "restaurant", "restaurant", "restaurant"]


@pytest.mark.parametrize("arguments", [["no-such-case"], ["--only", "matlab"], ["--sweep", "0"]])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
