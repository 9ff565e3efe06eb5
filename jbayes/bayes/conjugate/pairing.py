"""Which family goes with which prior, and the checks on both and on the data."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes import families, priors
from jbayes.bayes.conjugate import counts, normals
from jbayes.bayes.conjugate.pair import Pair
from jbayes.families.protocol import Family
from jbayes.numerics.arrays import cast_floats
from jbayes.numerics.checks import require

#: The first family of each prior is its default.
_PAIRS: dict[Any, type[Pair]] = {
    families.Bernoulli: counts.BetaBernoulli,
    families.Binomial: counts.BetaBinomial,
    families.Categorical: counts.DirichletCategorical,
    families.Multinomial: counts.DirichletMultinomial,
    families.Poisson: counts.GammaPoisson,
    families.Normal: normals.NormalGamma,
    families.MultivariateNormal: normals.NormalWishart,
}


def pair_for(family: Any) -> type[Pair]:
    """The pair of a family or of its parent. Tied and spherical normals have none."""
    parent = next((kind for kind in type(family).__mro__ if kind in _PAIRS), None)
    if parent is None or isinstance(family, families.TiedNormal | families.SphericalNormal):
        known = ", ".join(f"jb.{kind.__name__}()" for kind in _PAIRS)
        raise ValueError(f"family is {family!r}, which has no conjugate prior: use one of {known}")
    if family.is_conditional:
        raise ValueError("conjugate updates read no trials from a column: give trials as a number")
    return _PAIRS[parent]


def family_for(prior: Any, family: Any) -> Family:
    """`family`, or else the prior's default, with what the prior says of its alphabet."""
    if family is not None:
        pair_for(family)
    if prior is None and family is not None:
        return family
    require_prior(prior)
    if family is None:
        family = next(kind for kind in _PAIRS if isinstance(prior, kind.conjugate))()
    if not isinstance(prior, family.conjugate):
        raise ValueError(
            f"{type(prior).__name__} is not conjugate to {type(family).__name__}: "
            f"use jb.priors.{family.conjugate.__name__}"
        )
    unsized = isinstance(family, families.Categorical) and family.num_symbols is None
    if unsized and jnp.ndim(prior.concentration):
        return family.replace(num_symbols=prior.concentration.shape[-1])
    if unsized:
        raise ValueError(
            "the number of symbols is unknown: give one concentration for each, "
            "or family=jb.Categorical(num_symbols=...)"
        )
    return family


def require_prior(prior: Any) -> None:
    if not isinstance(prior, priors.Prior):
        raise ValueError(f"prior is {prior!r}: give one of the laws in jb.priors")


def default_prior(family: Family, x: Array) -> priors.Prior:
    """A weak prior for the clusters of `x`, which is floats."""
    return pair_for(family).default_prior(family.start(x, 1), x)


def pair_up(prior: Any, family: Family, x: Array) -> Pair:
    """Check all three and join them. `x` is floats."""
    kind, family = pair_for(family), cast_floats(family.start(x, 1), x.dtype)
    family.check_constants("family")
    check_rows(kind, family, x)
    prior.check("prior")
    return kind.build(cast_floats(prior, x.dtype), family, x)


def check_rows(kind: type[Pair], family: Family, x: Array) -> None:
    family.check_data(x, "x")
    if kind.joint:
        gaps, remedy = jnp.isnan(x), "drop the row, or model independent columns"
        remedy += " with family=jb.Normal()" if kind is normals.NormalWishart else ""
        rule = f"under {type(family).__name__} a row is missing whole or not at all: {remedy}"
        require(~gaps | gaps.all(axis=1, keepdims=True), "x", rule, x)
