"""What is installed, and what it runs on."""

import os
import platform
import re
from importlib import metadata, util
from pathlib import Path

from benchmarks.worker import Worker

_DISTRIBUTIONS = {"sklearn": ("scikit-learn",), "faiss": ("faiss-cpu", "faiss-gpu", "faiss")}


def installed(library: str) -> bool:
    return util.find_spec(library) is not None


def version(library: str) -> str:
    for name in _DISTRIBUTIONS.get(library, (library,)):
        for distribution in metadata.distributions(name=name):
            return f"{name} {distribution.version}"
    return f"{library} (from source)"


def device() -> tuple[str, str]:
    """JAX's platform and device, asked in another process so that this one holds no device."""
    worker = Worker()
    try:
        return worker("device")
    finally:
        worker.stop()


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{names[0] if names else platform.machine()}, {cores} cores, {platform.system()}"
