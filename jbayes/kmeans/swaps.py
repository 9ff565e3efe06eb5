"""What Lloyd's algorithm cannot do: take centres from crowded places to split wide clusters."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.fast.cluster_sums import total_halves
from jbayes.fast.devices import Device
from jbayes.numerics.logspace import divide
from jbayes.numerics.swaps import bundle_swaps

#: The steps of 2-means within each cluster.
_SPLIT_STEPS = 4


def swapped(
    centers: Array, mass: Array, rows: tuple, fewest: Array | int, device: Device
) -> tuple[Array, Array]:
    """The centres after all the swaps that pay, and at least `fewest`; and whether there is any.

    `rows` are `(x, weights, labels)`, and `mass` is the weight of each cluster.
    """
    halves, gains = _splits(centers, rows, device)
    heirs, losses = _mergers(centers, mass, device)
    plan = bundle_swaps(gains, losses, heirs, fewest)
    nowhere = len(centers)
    share = divide(mass, mass + mass[heirs])[:, None]
    merged = centers[heirs] + share * (centers - centers[heirs])
    moved = centers.at[jnp.where(plan < 0, nowhere, heirs)].set(merged, mode="drop")
    moved = moved.at[jnp.where(plan < 0, nowhere, plan)].set(halves[plan, 0], mode="drop")
    return jnp.where(plan[:, None] < 0, moved, halves[plan, 1]), (plan >= 0).any()


def _splits(centers: Array, rows: tuple, device: Device) -> tuple[Array, Array]:
    """Each cluster's halves by 2-means, `(K, 2, D)`, and the inertia that they would save."""

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        mass, pull = total_halves(centers, state[0], rows, device)
        offsets = divide(pull, mass[..., None])
        return offsets, (offsets * pull).sum(axis=(1, 2))

    slants = np.sin(np.arange(1, centers.size + 1) ** 2).reshape(centers.shape)
    start = jnp.asarray(np.stack([-slants, slants], axis=1), centers.dtype), centers[:, 0]
    offsets, gains = lax.fori_loop(0, _SPLIT_STEPS, step, start)
    return centers[:, None] + offsets, jnp.where(gains > 0, gains, -jnp.inf)


def _mergers(centers: Array, mass: Array, device: Device) -> tuple[Array, Array]:
    """For each cluster, the one that it could join at the least cost, and that cost (Ward's)."""
    index = jnp.arange(len(centers), dtype=jnp.int32)

    def cheapest(own: Array) -> tuple[Array, Array]:
        gaps = ((centers - centers[own][None]) ** 2).sum(axis=1)
        costs = jnp.where(index == own, jnp.inf, mass[own] * divide(mass, mass + mass[own]) * gaps)
        return costs.argmin(), costs.min()

    return lax.map(cheapest, index, batch_size=device.fits_at_once(centers.size))
