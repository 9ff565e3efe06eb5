"""From the `fixed`, `tied`, `prior` and `floor` that users give to the rules of an M-step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbayes import priors
from jbayes.families import Family
from jbayes.families.concentrated import Concentrated
from jbayes.families.linear import Linear
from jbayes.families.rules import Rules
from jbayes.fitting.excerpts import Excerpt
from jbayes.fitting.masks import declared, mask_rules, owner_of, paths_under, read_masks
from jbayes.latent.model import Model
from jbayes.numerics.arrays import as_float, cast_floats, float_type
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import (
    COVARIANCE,
    FRACTION,
    MAGNITUDE,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    SIMPLEX,
    TAIL,
)
from jbayes.numerics.parameters import prefixed

#: The priors of single parameters, where no closed form needs a conjugate one.
_PRIORS = {
    POSITIVE: priors.Gamma,
    NONNEGATIVE: priors.Gamma,
    MAGNITUDE: priors.Gamma,
    TAIL: priors.Gamma,
    PROBABILITY: priors.Beta,
    FRACTION: priors.Beta,
    SIMPLEX: priors.Dirichlet,
}


class Options(NamedTuple):
    """As the user gave them, but as arrays."""

    fixed: dict[str, Any]
    prior: dict[str, Any]
    floor: Any
    tied: dict[str, Any]

    @property
    def masks(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.fixed, self.tied


def read_options(
    fixed: Any = None, prior: Any = None, floor: Any = None, tied: Any = None
) -> Options:
    for name, value in (("fixed", fixed), ("prior", prior), ("tied", tied)):
        if value is not None and not isinstance(value, Mapping):
            raise TypeError(f'{name} is a dict by attribute path, such as {{"emissions.df": ...}}')
    is_leaf = lambda node: not isinstance(node, dict)  # noqa: E731
    floor = None if floor is None else jax.tree.map(as_float, floor, is_leaf=is_leaf)
    return Options(read_masks(fixed, "fixed"), dict(prior or {}), floor, read_masks(tied, "tied"))


def _priors(model: Model, shaped: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each prior at its first parameter, checked against the `shaped` model."""
    found = {}
    for path, prior in given.items():
        first, *others = paths_under(model, path, "prior")
        (owner, field), name = owner_of(shaped, first), f"prior[{path!r}]"
        wanted = _PRIORS.get(shaped.parameters()[first].constraint)
        closed = isinstance(owner, Family) and not owner.probes and field not in owner.takes_priors
        if any(f"{first}.".startswith(f"{key}.") for key in shaped.linears()) and (
            closed or isinstance(owner, Linear)
        ):
            raise ValueError(
                f"{name}: a predictor has no conjugate prior, nor has the spread about it. "
                "Use floor= or fixed="
            )
        if isinstance(owner, Family) and owner.has_closed_form and owner.takes_priors:
            if others or field not in owner.takes_priors:
                allowed = first.removesuffix(field) + owner.takes_priors[0]
                raise ValueError(
                    f"{name}: {type(owner).__name__} takes a prior at {allowed!r} only"
                )
        elif isinstance(owner, Family) and (owner.has_closed_form or others):
            if len(others) + 1 != len(owner.parameters()):
                whole = first.rpartition(".")[0]
                raise ValueError(f"{name}: a prior covers one whole family, so use {whole!r}")
            knows_priors = owner.has_closed_form and not owner.writes("maximize")
            wanted = owner.conjugate if knows_priors else None
        if wanted is None:
            raise ValueError(f"{name}: {type(owner).__name__} has no conjugate prior")
        if not isinstance(prior, wanted):
            raise ValueError(f"{name} must be a jb.priors.{wanted.__name__}")
        prior = cast_floats(prior, float_type(shaped.values()))
        _check_prior(prior, name, prior_shapes(shaped, path, prior))
        found[first] = prior
    return found


def prior_shapes(model: Model, path: str, prior: Any) -> dict[str, tuple[int, ...]]:
    """The shape that each hyperparameter of the prior at `path` has to broadcast to."""
    first, *others = (
        declared(model, full).value.shape for full in paths_under(model, path, "prior")
    )
    if isinstance(prior, priors.NormalInverseWishart):
        return {"mean": first, "count": first[:1], "df": others[0][:-2], "scale": others[0]}
    if isinstance(prior, priors.NormalInverseGamma):
        return {"mean": first, "count": first, "shape": others[0], "scale": others[0]}
    return dict.fromkeys(prior.leaf_names, first)


def _check_prior(prior: Any, name: str, allowed: dict[str, tuple[int, ...]]) -> None:
    for field, full in allowed.items():
        given = getattr(prior, field).shape
        if len(given) > len(full) or any(
            a not in (1, b) for a, b in zip(given[::-1], full[::-1], strict=False)
        ):
            raise ValueError(
                f"{name}.{field} has shape {given}, which does not broadcast to {full}"
            )
    prior.check(name)
    if not isinstance(prior, priors.NormalInverseGamma | priors.NormalInverseWishart):
        rule = "below 1 the density is unbounded at 0, so there is no MAP estimate"
        for field in set(prior.leaf_names) - {"rate"}:
            require(getattr(prior, field) >= 1, f"{name}.{field}", rule, getattr(prior, field))


def _rows_for_bounds(excerpt: Excerpt) -> tuple[Any, Array]:
    x, present = excerpt.x, excerpt.weight > 0
    if excerpt.extremes is not None:  # A column that is constant in a sample need not be so in all.
        x = jax.tree.map(lambda *rows: jnp.concatenate(rows), x, excerpt.extremes)
        present = jnp.append(present, jnp.ones(2, bool))
    return x, present


def _floors(model: Model, rows: tuple[Any, Array], given: Any) -> dict[str, Array]:
    """The floor of each variance: what was given for it, or else what the `rows` suggest."""
    found = prefixed(model.family_field, model.family.floors(*rows))
    if given is None:
        return found
    for path, floor in (given if isinstance(given, dict) else {model.family_field: given}).items():
        for full in _floored(model, path, found):
            value, constraint, shared, _ = declared(model, full)
            shape = (
                found[full].shape
                if full in found
                else constraint.variances(value).shape[not shared :]
            )
            if floor.shape not in ((), shape):
                raise ValueError(f"floor has shape {floor.shape}, but {full} needs () or {shape}")
            least = jnp.finfo(value.dtype).tiny
            found[full] = jnp.full(shape, jnp.maximum(floor, least), value.dtype)
    return found


def _floored(model: Model, path: str, variances: Mapping[str, Any]) -> list[str]:
    """The parameters that a floor at `path` bounds: the one that it names, or the variances."""
    parameters, below = model.parameters(), paths_under(model, path, "floor")
    if below == [path]:
        if parameters[path].constraint not in (POSITIVE, NONNEGATIVE, COVARIANCE, MAGNITUDE, TAIL):
            raise ValueError(f"floor names {path!r}, but only a positive parameter can have one")
        return below
    positive = [full for full in below if parameters[full].constraint in (POSITIVE, COVARIANCE)]
    positive = [full for full in positive if not isinstance(owner_of(model, full)[0], Concentrated)]
    if len(positive) > 1 and set(positive) - variances.keys():
        raise ValueError(f"floor could bound any of {positive}: give it as {{path: value}}")
    return positive


def with_floors(rules: Rules, model: Model, excerpt: Excerpt, floor: Any) -> Rules:
    """`rules`, with the parts that depend on the data."""
    samples = prefixed(model.family_field, model.family.samples(excerpt.x, excerpt.weight))
    rows = _rows_for_bounds(excerpt)
    ceilings = prefixed(model.family_field, model.family.ceilings(*rows))
    return rules.replace(floor=_floors(model, rows, floor), ceiling=ceilings, sample=samples)


def make_rules(model: Model, shaped: Model, excerpt: Excerpt, options: Options) -> Rules:
    """Check the options. `shaped` is the model with stand-ins for its unset parameters."""
    for floor in jax.tree.leaves(options.floor):
        NONNEGATIVE.check("floor", floor)
    require(excerpt.weight.max() > 0, "x", "no row counts: every length or sample_weight is 0")
    masks = jax.tree.map(jnp.asarray, mask_rules(model, shaped, options.fixed, options.tied))
    rules = masks.replace(prior=_priors(model, shaped, options.prior))
    return with_floors(rules, shaped, excerpt, options.floor)


def em_rules(model: Model, shaped: Model, excerpt: Excerpt, options: Options) -> Rules:
    """`make_rules`, refusing those that an M-step cannot follow."""
    rules = make_rules(model, shaped, excerpt, options)
    shaped.family.check_rules(model.family_field, rules.under(model.family_field))
    return rules
