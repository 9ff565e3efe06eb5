import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jbayes.fast import blocks
from jbayes.fast.devices import CPU, GPU
from jbayes.fast.route import Route


@pytest.mark.parametrize("n", [1, 2, 64, 65, 4097])
def test_running_mergers_keep_their_order(n):
    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    rng = np.random.default_rng(n)
    signs, shifts = rng.choice([-1, 1], n), rng.integers(9, size=n)
    expected = np.cumprod(signs) * np.cumsum(shifts * np.cumprod(signs))
    found = jax.jit(functools.partial(blocks.running, compose))((signs, shifts))[1]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("n", [5, 2**18 + 1, 2**19])
def test_a_sum_over_blocks_counts_each_row_once(device, n):
    x = np.random.default_rng(0).integers(9, size=n, dtype=np.int32)

    def total(x):
        route = Route(device, block=device.rows_per_block(8))
        return blocks.sum_blocks(lambda block, fresh: jnp.sum(block, where=fresh), x, route)

    assert jax.jit(total)(x.astype(np.float32)) == x.sum()
