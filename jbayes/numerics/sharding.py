"""Work on data that lie on several devices, without moving them.

A loop that slices its way along a sharded axis would make the compiler gather that axis. So it is
first reshaped to one part for each device, and the loop is mapped over the parts. That is right
however the data really lie, which cannot always be known while tracing.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jbayes.numerics.arrays import num_rows, take


def num_parts(tree: Any, units: int | None = None) -> int:
    """The devices among which the leaves' rows, or as many `units`, can be shared evenly."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    devices = max((mesh.size for mesh in meshes if not mesh.manual_axes), default=1)
    return devices if devices > 1 and (units or num_rows(tree)) % devices == 0 else 1


def split(tree: Any, parts: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), tree)


def join(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def add(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.sum(axis=0, dtype=leaf.dtype), tree)


def on_each_device(function: Callable[[Any], Any], rows: Any, combine: Callable = join) -> Any:
    """`function(rows)`, by combining its results for each device's rows."""
    parts = num_parts(rows)
    return function(rows) if parts == 1 else combine(jax.vmap(function)(split(rows, parts)))


def row_at(rows: Any, index: Array) -> Any:
    """`leaf[index]` for each leaf, fetched from the device that has it."""
    parts = num_parts(rows)
    if parts == 1:
        return take(rows, index)
    part, place = jnp.divmod(index, num_rows(rows) // parts)

    def pick(leaf: Array) -> Array:
        mine = (jnp.arange(parts) == part).reshape(-1, *[1] * (leaf.ndim - 2))
        return jnp.where(mine, leaf[:, place], 0).sum(axis=0).astype(leaf.dtype)

    return jax.tree.map(pick, split(rows, parts))


def rows_by_mass(mass: Array, shares: Array) -> Array:
    """The rows at which these `shares` of the total `mass` are reached. None is without mass."""
    # Whole numbers keep their order and their digits in a running sum, and floats do neither.
    ticks = split(jnp.ceil(mass / mass.sum() * 2**29).astype(jnp.int32), num_parts(mass))
    totals = ticks.sum(axis=1, keepdims=True)
    running = jnp.cumsum(ticks, axis=1) + (jnp.cumsum(totals, axis=0) - totals)
    targets = jnp.clip((shares * totals.sum().astype(mass.dtype)).astype(int), 1, totals.sum())
    below = jax.vmap(jnp.searchsorted, (0, None))(running, targets)
    return below.sum(axis=0).astype(jnp.int32)


def without_mesh() -> Any:
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


def gathered(leaf: Any) -> Array:
    """A concrete leaf on one device, so that the place of a bad value can be found."""
    if not isinstance(leaf, jax.Array) or len(leaf.devices()) == 1:
        return jnp.asarray(leaf)
    if not leaf.is_fully_addressable and not leaf.is_fully_replicated:
        raise ValueError("the input is bad: call this on each process's own rows to find the place")
    return jax.device_put(
        leaf.addressable_data(0) if leaf.is_fully_replicated else np.asarray(leaf)
    )


def with_automatic_axes(function: Callable[[Any], Any], arrays: Any) -> Any:
    """`function(arrays)`, leaving even explicit mesh axes to the compiler.

    Results as long as a sharded argument are sharded like it, and the others are replicated.
    """
    types = [jax.typeof(leaf) for leaf in jax.tree.leaves(arrays)]
    explicit = [kind for kind in types if kind.sharding.mesh.explicit_axes]
    if not explicit:
        return function(arrays)
    mesh = explicit[0].sharding.mesh
    axes = {
        kind.shape[0]: kind.sharding.spec[0] for kind in explicit if any(kind.sharding.spec[:1])
    }

    def placed(result: Any) -> NamedSharding:
        return NamedSharding(mesh, PartitionSpec(*(axes.get(n) for n in result.shape[:1])))

    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(jnp.shape(a), jax.typeof(a).dtype), arrays)
    with without_mesh():
        placements = jax.tree.map(placed, jax.eval_shape(function, shapes))
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, out_sharding=placements)(arrays)
