"""Ordinary inputs on which other libraries fail, in float32 with default settings."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import jbayes as jb
from tests.examples import KEY, QUAKES, TEXTBOOK, H, noise
from tests.oracles import close, same

Z = np.repeat([0, 1], 500)
E0, E1 = noise((1000, 2)).T
IDENTITY = jb.HMM(jb.Categorical(np.eye(2)), initial=[1, 0], transition=np.full((2, 2), 0.5))
NORMALS = [jb.Normal, jb.SphericalNormal, jb.MultivariateNormal, jb.TiedNormal]


def fitted(family, k, x, kind=jb.Mixture, **options):
    """A fit whose components ascend in their first mean."""
    fit = jax.device_get(jb.fit(KEY, kind(family(), k), x, **options))
    first = np.reshape(fit.model.family.mean, (k, -1))[:, 0]
    return fit.replace(model=jax.device_get(jb.sort(fit.model, first)))


def variances(fit):
    spread = list(fit.model.family.values().values())[1]
    full = isinstance(fit.model.family, jb.MultivariateNormal)
    return np.diagonal(spread, axis1=-2, axis2=-1) if full else spread


def test_a_state_that_is_never_left_keeps_its_row():
    close(jb.em_step(IDENTITY, [0, 0, 0, 0, 1])[0].transition, [[0.75, 0.25], [0.5, 0.5]])


def test_an_unused_component():
    fit = jb.em(jb.Mixture(jb.Normal([0, 1000], [1, 1]), weights=[0.5, 0.5]), [-1, 0, 1, 2])
    same(fit.model, [[0.5, 1000], [1.25, 1], [1, 0]])
    assert fit.status == jb.Status.DEGENERATE


def test_no_move_is_counted_across_a_boundary():
    start = IDENTITY.replace(initial=np.array([0.5, 0.5], np.float32))
    for parts in ([[0, 0, 0], [1, 1]], [[1, 1], [0, 0, 0]]):
        model, _ = jb.em_step(start, jb.sequences(parts))
        assert model.transition.tolist() == [[1, 0], [0, 1]]
        close(model.initial, [0.5, 0.5])


@pytest.mark.parametrize("family", NORMALS)
@pytest.mark.slow
def test_offsets_and_scales(family):
    half = 20000 + np.array([-1, 0, 1, -1, 0, 1.0])
    close(variances(fitted(family, 2, np.append(half, -half)[:, None])), 2 / 3)
    for scale in (1e-5, 1, 1e5):
        x = scale * np.array([[-1.0], [0], [1], [9], [10], [11]])
        fit = fitted(family, 2, x)
        assert fit.converged
        assert np.argmax(jb.posterior(fit.model, x), axis=1).tolist() == [0, 0, 0, 1, 1, 1]
        close(variances(fit) / scale**2, 2 / 3)


@pytest.mark.parametrize(("kind", "each"), [(jb.Mixture, -5.787631), (jb.HMM, -5.101698)])
@pytest.mark.slow
def test_columns_in_very_different_units(kind, each):
    x = np.column_stack([1e-4 * (10 * Z + E0), 1e5 * (5 + E1)])
    fit = fitted(jb.MultivariateNormal, 2, x, kind)
    close(fit.log_likelihood / 1000, each)
    assert np.array_equal(np.argmax(jb.posterior(fit.model, x), axis=1), Z)


@pytest.mark.parametrize("family", [jb.Normal, jb.MultivariateNormal])
@pytest.mark.slow
def test_time_stamps_and_a_constant_column(family):
    x = np.column_stack([1.7e9 + 86400 * Z + 3600 * E0, E1])
    fit = fitted(family, 2, x)
    assert np.array_equal(np.argmax(jb.posterior(fit.model, x), axis=1), Z)
    close(variances(fit)[:, 0], [1.229e7, 1.228e7], rtol=2e-3)

    fit = fitted(family, 2, np.column_stack([10 * Z + noise(1000), np.full(1000, 1013.3)]))
    close(fit.model.family.mean[:, 0], [-0.02535, 9.93484], atol=1e-5)
    close(variances(fit)[:, 0], [0.99632, 0.95136], atol=1e-5)
    assert fit.status == jb.Status.DEGENERATE


def test_a_spread_that_float32_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"column 1 .*centre it.*x64"):
        jb.fit(KEY, jb.Mixture(jb.Normal(), 2), np.column_stack([E1, 1.7e9 + E0]))


@pytest.mark.slow
def test_an_outlier_gets_a_component_of_its_own():
    fit = fitted(jb.Normal, 3, np.append(10 * Z + noise(1000), 9999999))
    close(fit.model.family.mean, [-0.02535, 9.93484, 9999999], rtol=1e-7, atol=1e-5)
    close(variances(fit)[:2], [0.99632, 0.95136], atol=1e-5)
    assert fit.status == jb.Status.DEGENERATE


@pytest.mark.slow
def test_collinear_columns_and_identical_rows():
    for x in (np.outer(1000 * np.arange(1, 7), [1, 2]), np.tile([3, 4], (6, 1))):
        fit = jb.fit(KEY, jb.Mixture(jb.MultivariateNormal(), 1), x)
        assert np.linalg.eigvalsh(np.asarray(fit.model.family.covariance, float)).min() > 0
        assert np.isfinite(fit.log_likelihood) and fit.status == jb.Status.DEGENERATE


@pytest.mark.slow
def test_a_sound_restart_beats_a_collapsed_one():
    x = np.append(np.repeat([0, 6], 15) + noise(30), [2.0, 2.0, 2.0, 9.5])
    fit = fitted(jb.Normal, 3, x, restarts=30)
    assert np.max(fit.restart_log_likelihoods) > fit.log_likelihood + 1
    assert fit.converged and variances(fit).min() > 0.01
    close(jb.log_likelihood(fit.model, x), fit.log_likelihood)
    assert fit.trace[fit.iterations] == fit.objective and np.isnan(fit.trace[fit.iterations + 1])


@pytest.mark.slow
def test_the_start_breaks_a_symmetry():
    close(fitted(jb.Normal, 2, [[-3.0], [-2], [2], [3]]).log_likelihood, -5.675754)


def test_the_cap_is_reported_and_other_data_and_tolerances_compile_nothing(caplog):
    x = jb.datasets.earthquakes()
    fit = jb.em(QUAKES, x, max_iter=3, tol=1e-4)
    assert fit.status == jb.Status.MAX_ITER and fit.iterations == 3 and not fit.converged
    with jax.log_compiles():
        jb.em(QUAKES, x[::-1], max_iter=3, tol=1e-3)
        jb.em(QUAKES, x[:90] + 1, max_iter=3, tol=0)
    assert not caplog.records


@pytest.mark.slow
def test_a_prior_may_lower_the_likelihood():
    start, x = jb.Mixture(jb.Categorical([[0.75, 0.25]]), weights=[1]), [0, 0, 0, 1]
    fit = jb.em(start, x, prior={"components": jb.priors.Dirichlet([5, 5])})
    close(fit.model.components.probs, [[7 / 12, 5 / 12]])
    assert fit.converged and fit.log_likelihood < jb.log_likelihood(start, x)
    with pytest.raises(ValueError, match="no MAP"):
        jb.em(start, x, prior={"components": jb.priors.Dirichlet([0.5, 5])})


@pytest.mark.parametrize(
    ("family", "k", "count"),
    [
        (jb.MultivariateNormal(np.zeros((4, 3)), [np.eye(3)] * 4), 4, 39),
        (jb.Normal(np.zeros((4, 3)), np.ones((4, 3))), 4, 27),
        (jb.TiedNormal(np.zeros((4, 3)), np.eye(3)), 4, 21),
        (jb.SphericalNormal(np.zeros((4, 3)), np.ones(4)), 4, 19),
        (jb.Categorical([[[1, 0, 0, 0, 0], [1, 0, 0, 0, 0]]] * 3, num_symbols=[2, 5]), 3, 17),
    ],
)
@pytest.mark.slow
def test_parameter_counts(family, k, count):
    model = jb.Mixture(family, weights=np.full(k, 1 / k))
    x = np.zeros((9, 2 if family.discrete else 3))
    fit = jb.em(model, x, max_iter=0, accelerate=False, fixed={"weights": np.zeros(k, bool)})
    held = jb.em(fit.model, x, max_iter=0, accelerate=False, fixed={"weights": np.ones(k, bool)})
    assert (fit.num_parameters, held.num_parameters) == (count, count - (k - 1))


def test_certainties_make_no_nan():
    model = jb.Mixture(jb.Poisson([0, 3]), weights=[0.5, 0.5])
    close(jb.log_prob(model, [0, 2]), [-0.6445598, -2.1890698])
    coins = jb.Mixture(jb.Bernoulli([0, 1]), weights=[0.25, 0.75])
    value, slopes = jax.value_and_grad(jb.log_likelihood)(coins, np.array([0, 1]))
    close(value, np.log(0.25 * 0.75))
    assert np.isfinite(slopes.components.probs).all()


@pytest.mark.slow
def test_a_component_that_never_sees_a_column():
    x = np.array([[0, 1], [1, 3], [50, np.nan], [51, np.nan], [np.nan, np.nan]])
    model = fitted(jb.Normal, 2, x).model
    close(model.family.mean[0], [0.5, 2])
    leaves = jax.tree.leaves((model, jax.grad(jb.log_likelihood)(model, x)))
    assert all(np.isfinite(leaf).all() for leaf in leaves)
    close(jb.log_prob(model, x)[-1], 0)


def test_a_row_without_weight_has_no_effect_even_on_the_start():
    x, model = np.append(np.repeat([0, 6], 15) + noise(30), 0)[:, None], jb.Mixture(jb.Normal(), 2)
    weights = np.append(np.ones(30), 0)
    without, far = jb.fit(KEY, model, x[:-1]), np.where(weights[:, None] > 0, x, 1e30)
    same(jb.fit(KEY, model, far, sample_weight=weights), without, rtol=0, atol=0)


def test_narrow_integers_and_flags():
    start = jb.Mixture(jb.Normal([0], [1]), weights=[1])
    same(jb.em(start, np.array([200, 250], np.uint8)).model.family, [[225], [625]])
    same(jb.em(start, np.array([True, False])).model.family, [[0.5], [0.25]])


@pytest.mark.parametrize(
    ("model", "bad"), [(H, -1), (H, 1.5), (H, 3), (QUAKES, -1), (QUAKES, 0.5), (QUAKES, np.inf)]
)
@pytest.mark.slow
def test_bad_cells_are_named_or_poison_the_result(model, bad):
    x = np.array([0, 1, bad, 2], np.float32)
    with pytest.raises(ValueError, match=r"x\[2\] is"):
        jb.log_likelihood(model, x)
    fit = three_steps(model, x)
    assert fit.status == jb.Status.FAILED and np.isnan(fit.log_likelihood)
    assert np.isnan(fit.model.transition).all()


@jax.jit
def three_steps(model, x):
    return jb.em(model, x, max_iter=3, **TEXTBOOK)


def test_rows_that_do_not_sum_to_one():
    model = H.replace(transition=np.array([[0.7, 0.3], [0.2, 0.7]], np.float32))
    with pytest.raises(ValueError, match=r"sum of transition\[1\] is 0.89"):
        jb.log_likelihood(model, [0, 1])
    assert three_steps(model, np.zeros(4, np.float32)).status == jb.Status.FAILED


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_too_few_rows_and_wrong_shapes(wrap):
    def fit(x):
        return jb.fit(KEY, jb.Mixture(jb.Normal(), 3), x)

    with pytest.raises(ValueError, match="at least one row"):
        wrap(fit)(np.zeros(0))
    with pytest.raises(ValueError, match="too few"):
        wrap(fit)(np.zeros(2))
    model = jb.Mixture(jb.Normal(np.zeros((2, 1)), np.ones((2, 1))), weights=[0.5, 0.5])
    with pytest.raises(ValueError, match=r"components.mean has shape \(2, 1\)"):
        wrap(jb.log_likelihood)(model, np.zeros(5))


@pytest.mark.slow
def test_an_impossible_sequence_among_possible_ones():
    model = IDENTITY.replace(transition=np.eye(2, dtype=np.float32))
    x = jb.sequences([[0, 0], [0, 1, 0], [0]])
    assert jb.log_prob(model, x).tolist() == [0, -np.inf, 0]
    assert jb.hmm.viterbi(model, x)[0].tolist() == [0, 0, -1, -1, -1, 0]
    with pytest.raises(ValueError, match="sequence 1 of x is impossible"):
        jb.em(model, x)


def test_relabelling_by_a_cycle():
    transition = np.random.default_rng(0).dirichlet(np.ones(3), 3)
    model = jb.HMM(jb.Poisson([5, 9, 1]), initial=[0.2, 0.3, 0.5], transition=transition)
    moved = jb.sort(model, model.emissions.rate)
    same(moved, [[1, 5, 9], [0.5, 0.2, 0.3], transition[[2, 0, 1]][:, [2, 0, 1]]])
    same(jb.align(moved, model), model)


@pytest.mark.parametrize("family", [jb.Normal, jb.TiedNormal])
@pytest.mark.slow
def test_one_tight_column_among_many_keeps_its_variance(family):
    rng, d = np.random.default_rng(0), 150
    labels, x = np.arange(2000) % 2, rng.standard_normal((2000, d), np.float32)
    mean = np.zeros((2, d), np.float32)
    mean[:, 0] = -120, 120
    x += mean[labels]
    start = family(mean, np.ones((2, d)) if family is jb.Normal else np.eye(d))
    found = jb.em_step(jb.Mixture(start, weights=[0.5, 0.5]), x)[0].components
    expected = [x[labels == label, 0].var(dtype=float) for label in (0, 1)]
    if family is jb.Normal:
        np.testing.assert_allclose(found.variance[:, 0], expected, rtol=1e-5)
    else:
        np.testing.assert_allclose(found.covariance[0, 0], np.mean(expected), rtol=1e-5)


@pytest.mark.parametrize(("level", "least"), [(0, 1 / 12), (1013.3, 1 / 12), (1e-9, 1e-18 / 12)])
def test_a_constant_column_has_the_variance_of_its_resolution(level, least):
    x = np.column_stack([noise(100) * min(level or 1, 1), np.full(100, level)])
    start = jb.Mixture(jb.Normal(x[:1], [[1, 1]]), weights=[1])
    fit = jb.em(start, x)
    close(fit.model.family.variance[0], [x[:, 0].var(), least], atol=0)
    assert fit.status == jb.Status.DEGENERATE
    coarse = jb.em(start, np.column_stack([50 * (np.arange(100) % 3), x[:, 1]]))
    close(coarse.model.family.variance[0, 1], 2500 / 1000)


@pytest.mark.slow
def test_a_column_that_is_constant_only_in_a_sample_keeps_its_variance():
    x, start = np.zeros(200_000), jb.Mixture(jb.Normal([0], [1]), weights=[1])
    x[[11, 70_001, 150_003]] = 1e-3, 2e-3, -1.5e-3
    for fit in (jb.em(start, x), jb.em_stream(start, np.split(x, 4))):
        assert fit.model.family.variance[0] < 1e-8


@pytest.mark.slow
def test_blank_pixels_do_not_decide_which_digit_it_is():
    digits = load_digits()
    images, digit = digits.images.astype(np.float32), digits.target

    def guesses(images):
        scores = []
        for d in range(10):
            learned = jb.Sequences.from_padded(images[::2][digit[::2] == d][:80])
            model = jb.fit(KEY, jb.HMM(jb.Normal(), 5), learned).model
            scores.append(jb.log_prob(model, jb.Sequences.from_padded(images[1::2])))
        return np.argmax(scores, axis=0)

    # A floor of 1e-15 for the blank columns gets under a quarter right.
    for scale in (1, 1 / 16):
        assert np.mean(guesses(scale * images) == digit[1::2]) > 0.5
