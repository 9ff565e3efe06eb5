"""`jb.save` and `jb.load`: a zip file of arrays and one JSON description, with no pickle."""

import dataclasses
import io
import json
import math
import operator
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jbayes
from jbayes.bayes.conjugate import counts, normals
from jbayes.families.conditional import Explained
from jbayes.numerics.moments import Summary
from jbayes.numerics.struct import Struct
from jbayes.tables.codes import Codes
from jbayes.tables.encoded import EncodedTable

_FORMAT, _VERSION, _DESCRIPTION = "jbayes", 2, "description.json"

#: A file calls a class by its public name, which stays when its module moves.
_PUBLIC = """
    Bernoulli Binomial Categorical Multinomial MultivariateNormal Normal Poisson Product
    SphericalNormal TiedNormal Mixture HMM DPMixture Fit Selection GradientCheck Encoding Sequences
    Beta Gamma LogNormal MultivariateStudentT NegativeBinomial StudentT Submixture VonMises
    ZeroInflated Regression Logit
    priors.Beta priors.Dirichlet priors.Gamma priors.NormalInverseGamma priors.NormalInverseWishart
    priors.MeanAndVariance priors.MeanAndCovariance hmm.Belief hmm.Forecast kmeans.Clustering
    crp.Estimate decision.Estimate dp.Posterior dp.Clusters dp.ClusterCounts
"""
#: The parts of a `dp.Posterior` and of a forecast.
_INNER = {
    "hmm.Explained": Explained,
    "dp.BetaBernoulli": counts.BetaBernoulli,
    "dp.BetaBinomial": counts.BetaBinomial,
    "dp.DirichletCategorical": counts.DirichletCategorical,
    "dp.DirichletMultinomial": counts.DirichletMultinomial,
    "dp.GammaPoisson": counts.GammaPoisson,
    "dp.NormalGamma": normals.NormalGamma,
    "dp.NormalWishart": normals.NormalWishart,
    "dp.Summary": Summary,
}
_WITHOUT_INPUTS = {
    "hmm.Belief": {"history": None, "begun": None},
    "hmm.Forecast": {"rows": None, "inputs": None, "history": None},
}
_registered: dict[str, type] = {}


def register(cls: type, name: str) -> None:
    """Save a family of your own under `name`, and load that name as `cls`.

    Without this, its name is its module's and its own, so its files load only while it stays there.

    >>> class Counts(jb.Poisson): ...
    >>> jb.register(Counts, "laboratory.Counts")
    """
    if not (isinstance(cls, type) and issubclass(cls, Struct)):
        raise TypeError(f"{cls!r} is not a subclass of jb.Family")
    if name in (*_PUBLIC.split(), *_INNER):
        raise ValueError(f"{name!r} is the name of a class in jbayes: choose another")
    _registered[name] = cls


def _classes() -> list[tuple[str, type]]:
    """Every class that a file may name. The later of two names or classes is the one used."""
    defined = Struct.__subclasses__()
    for cls in defined:
        defined += cls.__subclasses__()
    foreign = (cls for cls in defined if cls.__module__.partition(".")[0] != "jbayes")
    return [
        *((f"{cls.__module__}:{cls.__qualname__}", cls) for cls in foreign),
        *_registered.items(),
        *((name, operator.attrgetter(name)(jbayes)) for name in _PUBLIC.split()),
        *_INNER.items(),
    ]


def _fields(cls: Any) -> tuple[str, ...]:
    return cls.leaf_names + cls.static_names if issubclass(cls, Struct) else cls._fields


def save(path: str | os.PathLike, tree: Any) -> None:
    """Write a model, prior, encoding or result, batched or not, or a dict, list or tuple of them.

    The file is replaced only once the new one is whole. Missing folders are made.

    >>> path = getfixture("tmp_path") / "coins.jbayes"
    >>> jb.save(path, {"coins": jb.Bernoulli([0.5, 0.25])})
    >>> print(jb.load(path)["coins"].probs)
    [0.5  0.25]
    """
    arrays: list[np.ndarray] = []
    names = {cls: name for name, cls in _classes()}
    description = {"format": _FORMAT, "version": _VERSION, "tree": _describe(tree, arrays, names)}
    path = Path(path).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DESCRIPTION, json.dumps(description, allow_nan=False))
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _describe(node: Any, arrays: list[np.ndarray], names: dict[type, str]) -> Any:
    def inner(child: Any) -> Any:
        return _describe(child, arrays, names)

    kind = type(node)
    if node is None or kind in (bool, int, str):
        return node
    if kind is float:
        return {"float": repr(node)}
    if kind in (list, tuple):
        return {kind.__name__: [inner(child) for child in node]}
    if kind is dict:
        return {"dict": [[inner(key), inner(child)] for key, child in node.items()]}
    if kind is EncodedTable:
        return {"encoded": [inner(dict(node)), inner(node.levels)]}
    if kind is Codes:
        return {"codes": [inner(np.asarray(node)), inner(node.levels)]}
    if kind in names:
        fields = {name: inner(getattr(node, name)) for name in _fields(kind)}
        return {"object": [names[kind], fields]}
    on_device = isinstance(node, jax.Array)
    if on_device and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        return {"key": [str(jax.random.key_impl(node)), inner(jax.random.key_data(node))]}
    if (on_device or kind is np.ndarray or isinstance(node, np.generic)) and (
        node.dtype.kind in "biufU"
    ):
        arrays.append(np.asarray(node))
        return {
            "jax" if on_device else "numpy" if kind is np.ndarray else "scalar": len(arrays) - 1
        }
    held = f" of {node.dtype}" if hasattr(node, "dtype") else ""
    raise TypeError(f"jb.save cannot write a {kind.__name__}{held}: nothing was written")


class _Refused(ValueError):
    """The file is whole, but this program cannot load it."""


def load(path: str | os.PathLike) -> Any:
    """Read what `jb.save` wrote, with the same values, types and structure.

    Every checksum is verified, in memory proportional to the file.
    It runs and imports nothing that the file names, so define your own families first.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(_Members(archive, os.fstat(file.fileno()).st_size))
        except _Refused as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # whatever a damaged file makes the readers raise
            raise ValueError(
                f"{path} is not a jbayes file, or is truncated or damaged: {error!r}"
            ) from error


class _Members:
    """The members of an archive. Each is read whole, which verifies its checksum, and only once."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise _Refused("has compressed members, which jb.save never writes: use the original")
        self.archive, self.unread = archive, {member.filename for member in members}
        claimed = sum(max(member.file_size, member.compress_size) for member in members)
        if len(self.unread) < len(members) or claimed > size:
            raise ValueError("its members overlap")

    def take(self, name: str) -> bytes:
        if name not in self.unread:
            raise ValueError(f"it names the member {name} twice, or lacks it")
        self.unread.remove(name)
        return self.archive.read(name)

    def array(self, number: int) -> np.ndarray:
        """Check the header against the bytes before anything is made of its shape."""
        content = self.take(f"{number}.npy")
        member, npy = io.BytesIO(content), np.lib.format
        first = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if not dtype.itemsize or math.prod(shape) * dtype.itemsize != len(content) - member.tell():
            raise ValueError(f"the size of {number}.npy is not that of its shape {shape}")
        return npy.read_array(io.BytesIO(content), allow_pickle=False)


def _read(members: _Members) -> Any:
    description, classes = json.loads(members.take(_DESCRIPTION)), dict(_classes())
    if description["format"] != _FORMAT:
        raise _Refused("is not a jbayes file")
    if (version := description["version"]) > _VERSION:
        raise _Refused(f"has format version {version}, newer than {_VERSION}: upgrade jbayes")

    def instance(name: str, fields: dict) -> Any:
        if name not in classes:
            raise _Refused(
                f"holds the unknown class {name!r}: import or define it first, and if it has "
                f"moved, call jb.register(cls, {name!r})"
            )
        cls: Any = classes[name]
        values = _static_defaults(cls) | {field: build(child) for field, child in fields.items()}
        values = _from_version_1(name, values) if version == 1 else values
        if values.keys() != set(_fields(cls)):
            raise _Refused(f"gives {name} the fields {list(fields)}, but it has {_fields(cls)}")
        return cls.from_fields(values) if issubclass(cls, Struct) else cls(**values)

    builders: dict[str, Callable] = {
        "float": float,
        "list": lambda children: [build(child) for child in children],
        "tuple": lambda children: tuple(build(child) for child in children),
        "dict": lambda pairs: {build(key): build(child) for key, child in pairs},
        "object": lambda body: instance(*body),
        "key": lambda body: jax.random.wrap_key_data(build(body[1]), impl=body[0]),
        "jax": lambda number: _to_device(members.array(number)),
        "numpy": members.array,
        "scalar": lambda number: members.array(number)[()],
        "codes": lambda body: Codes.of(*map(build, body)),
        "encoded": lambda body: EncodedTable(*map(build, body)),
    }

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        return builders[kind](body)

    tree = build(description["tree"])
    if members.unread:
        raise ValueError(f"nothing names its member {min(members.unread)}")
    return tree


def _from_version_1(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Its fits made no moves, drew no sample and tied nothing, and no model had inputs."""
    if name != "Fit":
        return fields | _WITHOUT_INPUTS.get(name, {})
    counts = dict.fromkeys(("moves", "sampled_rows"), 0 * fields["iterations"])
    return fields | counts | {"tied": {}, "input_faults": {}}


def _static_defaults(cls: Any) -> dict[str, Any]:
    """What stands in for the static fields that a file is too old to have."""
    defaults = {
        name: cls.__dataclass_fields__[name].default for name in getattr(cls, "static_names", ())
    }
    return {name: value for name, value in defaults.items() if value is not dataclasses.MISSING}


def _to_device(array: np.ndarray) -> jax.Array:
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise _Refused(
            f"holds {array.dtype}, which JAX would narrow: first enable x64 with "
            "jax.config.update('jax_enable_x64', True)"
        )
    return jax.device_put(array)
