"""Write the API reference from the docstrings: `python docs/reference.py`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jbayes
import jbayes.sklearn

MODULES = "hmm chain decision conjugate priors kmeans crp dp plot datasets testing sklearn"


def _signature(item: Any) -> str:
    if inspect.isclass(item) and not (
        dataclasses.is_dataclass(item) or "sklearn" in item.__module__
    ):
        return ""
    parameters = inspect.signature(item).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters]
    return str(inspect.Signature(bare, __validate_parameters__=False))


def _entry(name: str, item: Any) -> str:
    text = (
        inspect.cleandoc(item.__doc__) if not item.__doc__.startswith(f"{item.__name__}(") else ""
    )
    text = re.sub(r"(?m)^>>> .*(?:\n.+)*", lambda m: f"```pycon\n{m[0]}\n```", text)
    text = re.sub(r"(?m)^(?:Args|Attributes):\n", "", text)
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)
    parts = [f"### `{name}`", f"`{item.__name__}{_signature(item)}`", text]
    if (
        inspect.isclass(item)
        and not issubclass(item, jbayes.Family)
        and "sklearn" not in item.__module__
    ):
        public = (key for key in vars(item) if key[0] != "_")
        members = [key for key in public if isinstance(vars(item)[key], property)]
        parts += ["Properties: " + ", ".join(f"`{key}`" for key in members) + "."] * bool(members)
    return "\n\n".join(filter(None, parts))


def _section(module: ModuleType) -> Iterator[str]:
    prefix = (
        module.__name__ if module is jbayes.sklearn else module.__name__.replace("jbayes", "jb")
    )
    yield f"## `{prefix}`\n\n{inspect.getdoc(module)}"
    own = (k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__)
    for name in getattr(module, "__all__", [key for key in own if key[0] != "_"]):
        if callable(item := getattr(module, name)):
            yield _entry(f"{prefix}.{name}", item)


def page() -> str:
    modules = [jbayes, *(getattr(jbayes, name) for name in MODULES.split())]
    head = (
        "# API reference\n\nBuilt from the docstrings by `python docs/reference.py`. The examples "
        "assume `jax`, `numpy as np` and `jbayes as jb`."
    )
    return "\n\n".join([head, *(part for module in modules for part in _section(module))]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
