"""What gets compiled, how large it is, and how long work gives way."""

import gc
import logging
import weakref

import jax
import numpy as np
import pandas as pd
import pytest

import jbayes as jb
from jbayes import jobs, programs
from jbayes.search.ladder import ONLY_RUNG
from jbayes.search.plan import plan_fit
from tests.examples import KEY, QUAKES, noise
from tests.oracles import close, same

COUNTS, ERUPTIONS = jb.datasets.earthquakes(), jb.datasets.faithful()


@pytest.fixture
def compilations(caplog):
    """The names of the programs compiled since it was last called."""

    def names():
        found = [r.args[0] for r in caplog.records if r.msg.startswith("Compiling")]
        caplog.clear()
        return found

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        yield names


def test_all_sizes_share_one_fit(compilations):
    programs.compiled.cache_clear()
    choice = jb.select(KEY, jb.HMM(jb.Poisson()), COUNTS, [1, 2, 3])
    stages = "begin", "draw_starts", "needs_moves", "advance", "finish"
    assert compilations() == [f"jit({stage})" for stage in stages]
    close([fit.log_likelihood for fit in choice.fits], [-391.9189, -341.8787, -328.5275])
    assert choice.table["parameters"] == [1, 5, 11] and all(fit.converged for fit in choice.fits)
    compilations()
    jb.fit(KEY, jb.HMM(jb.Poisson(), 3), COUNTS[:90])
    assert not compilations()
    for fit in choice.fits:
        close(jb.log_likelihood(fit.model, COUNTS), fit.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x"),
    [
        (jb.HMM(jb.Poisson(), stationary=True), COUNTS),
        (jb.Mixture(jb.TiedNormal()), ERUPTIONS),
        (jb.Mixture(jb.MultivariateNormal()), ERUPTIONS),
    ],
)
def test_spare_components_change_no_fit(model, x):
    choice = jb.select(KEY, model, x, [1, 2, 4])
    for size in (1, 2):
        alone = jb.fit(KEY, model.replace(**{model.size_field: size}), x)
        close([choice[size].bic, choice[size].status], [alone.bic, alone.status])
        same(jb.align(choice[size].model, alone.model), alone.model, 2e-3, 2e-3)


def test_names_and_numbers_of_sequences_compile_nothing(compilations):
    def fit(name, count):
        parts = [pd.DataFrame({name: noise(30 + i * count % 2)}) for i in range(count)]
        found = jb.fit(KEY, jb.HMM(jb.Normal(), 2), jb.sequences(parts))
        assert found.model.family.columns == (name,) and found.num_rows == sum(map(len, parts))

    fit("first", 2)
    compilations()
    for count in (1, 3, 8, 20):
        fit(f"column {count}", count)
    assert not compilations()


@pytest.mark.parametrize(
    ("model", "x", "most"),
    [
        (jb.HMM(jb.Poisson(), 3), COUNTS, 1600),
        (jb.Mixture(jb.MultivariateNormal(), 2), ERUPTIONS, 1600),
    ],
)
def test_a_small_fits_loop_is_a_small_program(model, x, most):
    job, device = plan_fit(KEY, model, x)[0], programs.CPU
    state = jax.eval_shape(lambda job: job.begin(device), job)
    race = job.race(ONLY_RUNG, state[2])
    text = jax.jit(lambda race, state: race.advance(state, 1, device)).lower(race, state).as_text()
    assert text.count("stablehlo.") <= most


def test_old_programs_are_freed():
    def double(x):
        return 2 * x

    call = programs.Call.of(double, {"x": np.ones(1)})
    program = weakref.ref(call.program())
    assert call.run() == 2 and program() is not None
    for size in range(programs.PROGRAMS_KEPT):
        programs.Call.of(double, {"x": np.ones(size + 2)}).program()
    gc.collect()
    assert program() is None


WORK = {
    "em": lambda **cap: jb.em(QUAKES, COUNTS, **cap),
    "fit": lambda **cap: jb.fit(KEY, jb.HMM(jb.Poisson(), 3), COUNTS, **cap),
    "many restarts": lambda: jb.fit(
        KEY, jb.Mixture(jb.Poisson(), 2), COUNTS, restarts=2100, max_iter=1
    ),
    "optimize": lambda **cap: jb.optimize(QUAKES, COUNTS, **cap),
    "bootstrap": lambda **cap: jb.bootstrap(KEY, jb.em(QUAKES, COUNTS), COUNTS, 70, **cap),
    "k-means": lambda: jb.kmeans.fit(KEY, noise((3000, 20)), 12, restarts=3),
    "sampler": lambda: jb.dp.sample_posterior(KEY, jb.DPMixture(), noise(20), draws=9, warmup=9),
}


@pytest.mark.parametrize("name", WORK)
@pytest.mark.slow
def test_pauses_change_no_result(monkeypatch, name):
    monkeypatch.setattr(jobs, "_SHORT", 0)
    whole = WORK[name]()
    monkeypatch.setattr(jobs, "_FIRST_TURN", 0)
    monkeypatch.setattr(jobs, "_TURN_SECONDS", 0)
    same(WORK[name](), whole, 0, 0)


@pytest.mark.slow
def test_an_interrupt_is_met_between_turns(monkeypatch):
    turns, run = [], programs.Call.run

    def interrupted(call):
        turns.append(call.form.function.__name__)
        if turns.count("advance") == 3:
            raise KeyboardInterrupt
        return run(call)

    monkeypatch.setattr(programs.Call, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        WORK["fit"](max_iter=10**6, tol=0)
