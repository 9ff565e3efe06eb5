import subprocess
import sys

import pytest


def run(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_importing_starts_no_back_end_and_imports_no_extra():
    script = (
        "import sys, jax; before = dict(jax.config.values); import jbayes\n"
        "assert before == jax.config.values\n"
        "jax.config.update('jax_num_cpu_devices', 3)  # refused once a back end is up\n"
        "print(*sys.modules)"
    )
    loaded = set(run("-c", script).stdout.split())
    assert not loaded & {"matplotlib", "tqdm", "sklearn", "pandas", "polars", "optax"}


@pytest.mark.slow
def test_the_demo():
    printed = run("-m", "jbayes").stdout
    assert all(text in printed for text in ("device", "-328.52", "-1130.26", "CONVERGED"))
