import jax
import mpmath
import numpy as np
import pytest

from jbayes.numerics.special import deviance, log_rising, stirling_error

SIZES = np.float32([1e-20, 1e-3, 0.5, 1, 2, 3.9, 4, 9.5, 10, 37, 1e3, 1e6, 1e7, 1e12])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64), mpmath.workdps(60):
        yield request.param


def agree(function, oracle, dtype, *args, absolute=16):
    """Equal to the oracle within 16 relative and `absolute` absolute rounding errors."""
    args = [arg.astype(dtype) for arg in np.broadcast_arrays(*args)]
    exact = np.vectorize(lambda *v: float(oracle(*(mpmath.mpf(float(x)) for x in v))))(*args)
    got, eps = jax.jit(function)(*args), np.finfo(dtype).eps
    assert got.dtype == dtype
    np.testing.assert_allclose(got, exact, rtol=16 * eps, atol=absolute * eps)


def test_stirling_error(dtype):
    agree(stirling_error, lambda n: mpmath.loggamma(n + 1) - n * mpmath.log(n) + n, dtype, SIZES)


def test_log_rising(dtype):
    def oracle(a, n):
        return mpmath.loggamma(a + n) - mpmath.loggamma(a)

    agree(log_rising, oracle, dtype, SIZES[:, None], np.float32([0, 0.5, 1, 3, 1e3, 1e7]))


def test_deviance_has_relative_accuracy(dtype):
    def oracle(x, mean):
        return x * mpmath.log(x / mean) + (mean - x)

    ratios = np.float32([1e-10, 0.3, 0.59, 0.61, 0.999, 1, 1.0001, 1.66, 1.67, 5, 1e22])
    agree(deviance, oracle, dtype, SIZES[:, None], SIZES[:, None] * ratios, absolute=0)


def test_values_and_derivatives_at_zero():
    x, mean = np.float32([0, 0, 2]), np.float32([0, 3, 0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(deviance, (0, 1))))(x, mean)
    np.testing.assert_array_equal(values, [0, 3, np.inf])
    assert np.isfinite(slopes).all()
    np.testing.assert_array_equal(slopes[1][:2], 1)
    assert jax.jit(jax.value_and_grad(stirling_error))(0.0) == (0, 0)
    np.testing.assert_array_equal(jax.jit(log_rising)(0, np.array([0, 2])), [0, -np.inf])


def test_derivative_of_log_rising():
    a = SIZES[1:]
    exact = [float(mpmath.digamma(float(v) + 3) - mpmath.digamma(float(v))) for v in a]
    got = jax.jit(jax.vmap(jax.grad(lambda a: log_rising(a, 3))))(a)
    np.testing.assert_allclose(got, exact, rtol=1e-5, atol=1e-6)


def test_poisson_of_ten_million_at_its_mean():
    got = jax.jit(lambda n: -deviance(n, n) - stirling_error(n))(1e7)
    np.testing.assert_allclose(got, -8.9779864, rtol=1e-6)
