"""Fixtures for the tests and the doctests."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jbayes

jax.config.update("jax_numpy_rank_promotion", "raise")

collect_ignore = ["tests/devices/sharded.py"]  # a program, which sets the number of devices


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jax.numpy, np=np, jb=jbayes)
    with np.printoptions(precision=4):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def reference():
    """Read a table of published data by name, with NaN for empty cells and text."""
    folder = os.environ.get("JBAYES_REFERENCE_DATA")
    if not folder:
        pytest.skip("JBAYES_REFERENCE_DATA does not name the folder of published data sets")
    return lambda name: np.genfromtxt(Path(folder, f"{name}.csv"), delimiter=",", skip_header=1)
