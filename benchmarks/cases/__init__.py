"""The cases. To add some, put a module here with a list named `CASES` or `GPU_CASES`.

Every module is imported in the main process, so one that has its own setup functions imports
their libraries inside them.
"""

import importlib
import pkgutil

from benchmarks.case import Case


def collect(suite: str) -> list[Case]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [case for name in names for case in getattr(importlib.import_module(name), suite, ())]
