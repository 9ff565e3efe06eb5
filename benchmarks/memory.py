"""The peak memory that a call adds to its process."""

import contextlib
import ctypes
import re
import sys
from collections.abc import Callable
from pathlib import Path


def watch() -> Callable[[], int | None]:
    """Start watching. The result gives the most bytes held since, beyond those held now.

    That is resident memory, which only Linux reports, or an accelerator's own. An accelerator's
    peak cannot be reset, so it covers the whole life of the process.
    """
    device = sys.modules["jax"].local_devices()[0] if "jax" in sys.modules else None
    if device is not None and device.platform != "cpu" and device.memory_stats():
        held = device.memory_stats()["bytes_in_use"]
        return lambda: device.memory_stats()["peak_bytes_in_use"] - held
    if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_available():
        held = cuda.memory_allocated()
        return lambda: cuda.max_memory_allocated() - held
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # Or freed pages would be reused unseen.
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except OSError:
        return lambda: None
    resident = _status("VmRSS")
    return lambda: max(_status("VmHWM") - resident, 0)


def _status(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
