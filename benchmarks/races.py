"""Cases for a verb on a problem, against every peer that can do it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.case import Case, Entrant
from benchmarks.problems import NORMALS, Spec, clusters, generate

#: The rows from which a case counts as large, and is part of `--scaling`.
LARGE = 50_000
KMEANS = ("lloyd", "assign")
#: Verbs that race plain NumPy alone.
PLAIN = ("log_prob", "filter", "impute")


def capable(verb: str, spec: Spec) -> list[str]:
    """The peers that can do this, in order of trust; plain NumPy if there is none."""
    family, complete, single = spec.family, not spec.missing, spec.dtype == "float32"
    if verb in PLAIN:
        able = {}
    elif verb in KMEANS:
        able = {"sklearn": True, "faiss": single and verb == "lloyd"}
    elif spec.chain:
        known = family in (*NORMALS, "poisson", "multinomial") or (family, spec.d) == (
            "categorical",
            1,
        )
        dense = spec.chain in ("dense", "sticky") and not spec.ragged
        able = {
            "hmmlearn": complete and known,
            "dynamax": complete and dense and family in ("diag", "full", "poisson", "bernoulli"),
        }
    else:
        able = {
            "sklearn": complete and family in NORMALS,
            "gmmx": complete and single and family in ("diag", "full"),
            "stepmix": family in ("bernoulli", "categorical") and verb in ("em", "fit"),
        }
    return [library for library, can in able.items() if can] or ["numpy"]


def race(
    verb: str,
    spec: Spec,
    target: float | None = 2,
    *,
    steps: int | None = None,
    interfaces: Sequence[str] = ("eager",),
    peers: Sequence[str | Entrant] | None = None,
    group: str | None = None,
    **fields: Any,
) -> Case:
    """A case in which every entrant runs the function named `verb` in its library's module.

    Args:
        steps: The iterations of a verb that iterates.
        interfaces: The ways to call jbayes (see `trials.on_device`). The fastest counts.
        peers: Libraries or entrants, in place of all that are capable.
        group: The first part of the name, in place of the kind of model.
        fields: Further fields of the `Case`.
    """
    options = {"steps": steps} if steps else {}
    entrants = [
        Entrant("jbayes", verb, {"interface": way}, "" if way == "eager" else way)
        for way in interfaces
    ]
    entrants += [
        Entrant(peer, verb) if isinstance(peer, str) else peer
        for peer in (capable(verb, spec) if peers is None else peers)
    ]
    kind = "kmeans" if verb in KMEANS else "hmm" if spec.chain else "mixture"
    make = clusters if verb in KMEANS else generate
    large = spec.rows * spec.sequences * (spec.batch or 1) >= LARGE
    case = Case(
        f"{group or kind}/{verb}/{spec}",
        partial(make, spec),
        [replace(entrant, options={**options, **entrant.options}) for entrant in entrants],
        target,
        units=(steps or 1) * (spec.batch or 1),
        scaled=(lambda factor: make(_enlarge(spec, factor))) if large else None,
    )
    return replace(case, **fields)


def _enlarge(spec: Spec, factor: int) -> Spec:
    axis = "batch" if spec.batch else "sequences" if spec.sequences > 1 else "rows"
    return replace(spec, **{axis: factor * getattr(spec, axis)})
