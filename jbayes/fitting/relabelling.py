"""The same model under other labels."""

from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fitting.masks import declared, paths_under
from jbayes.fitting.options import prior_shapes
from jbayes.fitting.result import Fit
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, cast_floats, float_type
from jbayes.numerics.checks import require
from jbayes.verbs import verb


def relabel[M: Model | Fit](subject: M, order: Array) -> M:
    """Component i of the result is component `order[i]` of a model, or of a fit and its options."""
    model = _model_of(subject)
    parameters = model.parameters()

    def moved(path: str, array: Array) -> Array:
        """An array that runs over the components as the parameter at `path` does."""
        if axes := model.label_axes(path):
            return array[jnp.ix_(*[order if n > 1 else jnp.arange(1) for n in array.shape[:axes]])]
        shared = path in parameters and parameters[path].shared
        if shared or not array.ndim or len(array) == 1:
            return array
        return array.reshape(model.size, -1)[order].reshape(array.shape)

    def moved_tie(path: str, mask: Array) -> Array:
        for_each = path in parameters and mask.ndim < declared(model, path).value.ndim
        return mask if for_each else moved(path, jnp.asarray(mask))

    def all_moved(arrays: dict) -> dict:
        return {path: moved(path, jnp.asarray(array)) for path, array in arrays.items()}

    def moved_prior(path: str, prior: Any) -> Any:
        if path in model.law_shapes():
            return jax.tree.map(lambda leaf: moved(path, leaf), prior)
        # A hyperparameter belongs to components if it has as many axes as it could have.
        shapes = prior_shapes(model, path, prior)
        spread = any(parameters[full].shared for full in paths_under(model, path, "prior"))
        own = [
            field
            for field, shape in shapes.items()
            if getattr(prior, field).ndim == len(shape)
            and not (spread and field in ("df", "scale"))
        ]
        return prior.replace(**{field: moved(path, getattr(prior, field)) for field in own})

    relabelled = model.with_values(all_moved(model.values()))
    relabelled = relabelled.replace(
        **{k: part.rebased() for k, part in relabelled.logits().items()}
    )
    if not isinstance(subject, Fit):
        return cast(M, relabelled)
    return subject.replace(  # type: ignore[return-value]
        model=relabelled,
        fixed=all_moved(subject.fixed),
        tied={path: moved_tie(path, mask) for path, mask in subject.tied.items()},
        zeros=all_moved(subject.zeros),
        prior={path: moved_prior(path, prior) for path, prior in subject.prior.items()},
    )


def _model_of(subject: Any) -> Model:
    model = subject.model if isinstance(subject, Fit) else subject
    if not isinstance(model, Model):
        raise TypeError(f"pass a jb.Mixture, a jb.HMM or a jb.Fit, not a {type(subject).__name__}")
    return model


def best_match(model: Model, to: Model, rules: Rules) -> Array:
    """The order that brings the components nearest to those of `to`, in their own spreads."""
    from optax.assignment import hungarian_algorithm  # optax is slow to import

    cost = model.family.distances_to(to.family, rules.under(to.family_field)).T
    wanted, found = hungarian_algorithm(jnp.nan_to_num(jnp.log1p(cost), nan=1e3, posinf=1e3))
    return found[jnp.argsort(wanted)]


@verb()
def sort[M: Model | Fit](model: M, by: ArrayLike) -> M:
    """Relabel so that `by`, which has one value for each component, ascends. It takes a fit too.

    >>> model = jb.Mixture(jb.Poisson([9.0, 2.0]), weights=[0.25, 0.75])
    >>> print(jb.sort(model, model.components.rate).weights)
    [0.75 0.25]
    """
    _model_of(model).check()
    if jnp.shape(by) != (size := _model_of(model).size,):
        raise ValueError(
            f"by has shape {jnp.shape(by)}: give one value for each of {size} components"
        )
    require(~jnp.isnan(by), "by", "it must be a number", by)
    return relabel(model, jnp.argsort(by))


@verb()
def align[M: Model | Fit](model: M, to: Model | Fit) -> M:
    """Relabel `model` so that each component lies nearest to the same one of `to`.

    Either may be a fit.

    >>> model = jb.Mixture(jb.Poisson([9.0, 2.0]), weights=[0.25, 0.75])
    >>> print(jb.align(model, jb.Mixture(jb.Poisson([1.0, 8.0]), weights=[0.5, 0.5])).weights)
    [0.75 0.25]
    """
    models = _model_of(model), _model_of(to)
    mine, theirs = cast_floats(models, float_type([each.values() for each in models]))
    mine.check()
    theirs.check()
    shapes = [{k: v.shape for k, v in each.family.values().items()} for each in (mine, theirs)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the models must have the same parameters, but have {shapes}")
    _refuse_other_names(mine.family, theirs.family)
    return relabel(model, best_match(mine, theirs, Rules()))


def _refuse_other_names(family: Family, other: Family) -> None:
    for field in ("columns", "levels", "terms"):
        mine, theirs = getattr(family, field, None), getattr(other, field, None)
        if mine and theirs and mine != theirs:
            raise ValueError(f"the models must have the same {field}, but have {mine} and {theirs}")
    for name, part in family.children().items():
        _refuse_other_names(part, other.children()[name])
