import contextlib
import io
import itertools
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import FAMILIES, KEY, QUAKES, hmm, mixture
from tests.oracles import close

VERSION_1 = Path(__file__).with_name("version-1.jbayes")


def identical(found, right):
    assert jax.tree.structure(found) == jax.tree.structure(right)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(right), strict=True):
        assert type(a) is type(b) and getattr(a, "dtype", 0) == getattr(b, "dtype", 0)
        np.testing.assert_array_equal(a, b)


def test_everything_comes_back_identical(tmp_path):
    tree = {
        "models": [kind(family) for family in FAMILIES.values() for kind in (mixture, hmm)],
        "unset": (jb.HMM(jb.Categorical(columns=["$é", "b"]), 3, stationary=True), jb.DPMixture()),
        "batch": jax.tree.map(lambda leaf: np.stack([leaf] * 2), QUAKES),
        "encoding": jb.encode({"a": ["x", 2.5, True, np.inf], "b": [1, 2, 3, 4]})[1],
        "plain": {1: np.float64(0.1), 2: np.arange(3), 3: None, 4: np.nan},
        "results": jb.load(VERSION_1),
    }
    jb.save(tmp_path / "all", tree)
    identical(jb.load(tmp_path / "all"), tree)
    jb.save(tmp_path / "all", KEY)
    assert jb.load(tmp_path / "all") == KEY


def test_a_file_of_version_1_still_works():
    saved, counts = jb.load(VERSION_1), jb.datasets.earthquakes()
    close(saved["fit"].log_likelihood, -328.5275)
    close(jb.log_likelihood(saved["fit"].model, counts), -328.5275)
    assert len(saved["fits"]) == 2 and saved["selection"].best.model.size == 2
    assert saved["fits"].moves.tolist() == saved["fits"].sampled_rows.tolist() == [0, 0]
    assert saved["fit"].tied == {}
    assert "-328.5275" in repr(saved["fit"]) and "moves" not in repr(saved["fit"])
    assert saved["encoding"]({"vote": ["yes"]})["vote"].tolist() == [1]
    assert saved["clustering"].inertia == 1 and saved["priors"][0].b == 9
    assert jb.dp.density(saved["posteriors"][0], [0.0])[0] > 0


def test_float64_is_never_narrowed(tmp_path):
    with jax.enable_x64():
        jb.save(tmp_path / "wide", jb.Poisson([0.1]))
        assert float(jb.load(tmp_path / "wide").rate[0]) == 0.1
    with pytest.raises(ValueError, match=r"float64.*x64"):
        jb.load(tmp_path / "wide")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*args, **options):
        raise OSError("no space left")

    jb.save(tmp_path / "model", QUAKES)
    with pytest.raises(TypeError, match="cannot write a function"):
        jb.save(tmp_path / "model", {"f": full_disk})
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="no space"):
        jb.save(tmp_path / "model", FAMILIES)
    identical(jb.load(tmp_path / "model"), QUAKES)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_damaged_and_foreign_files(tmp_path):
    jb.save(path := tmp_path / "model", QUAKES)
    whole = path.read_bytes()
    np.savez(tmp_path / "other.npz", a=[1])
    flipped = whole.replace(np.float32(13).tobytes(), np.float32(14).tobytes())
    for content in (b"", whole[:-40], flipped, (tmp_path / "other.npz").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jbayes file, or is truncated"):
            jb.load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version 3, newer"),
        ({"tree": {"object": ["this:s", {}]}}, "unknown class 'this:s'"),
        ({"tree": {"object": ["Poisson", {"__class__": 1}]}}, "fields"),
    ],
)
def test_files_that_cannot_be_trusted(tmp_path, changes, message):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        description = {"format": "jbayes", "version": 1, "tree": None} | changes
        archive.writestr("description.json", json.dumps(description))
    with pytest.raises(ValueError, match=message):
        jb.load(tmp_path / "file")


def test_a_family_of_ones_own_and_its_move(tmp_path):
    class Counts(jb.Poisson): ...

    class Moved(jb.Poisson): ...

    jb.save(tmp_path / "own", Counts([2.0]))
    assert type(jb.load(tmp_path / "own")) is Counts
    jb.register(Moved, f"{Counts.__module__}:{Counts.__qualname__}")
    assert type(jb.load(tmp_path / "own")) is Moved


@pytest.mark.slow
def test_no_flipped_bit_loads_other_numbers(tmp_path):
    jb.save(path := tmp_path / "file", {"a": np.arange(5000), "b": np.arange(3.0)})
    whole, right = path.read_bytes(), jb.load(path)
    path.write_bytes(whole.replace(b"(5000,)", b"(4000,)"))
    with pytest.raises(ValueError, match="damaged"):
        jb.load(path)
    for place, bit in itertools.product([*range(400), *range(-500, 0)], range(8)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << bit
        path.write_bytes(damaged)
        with contextlib.suppress(ValueError):  # Some bits, such as a member's date, mean nothing.
            identical(jb.load(path), right)


def npy(shape, size):
    member = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member, header)
    return member.getvalue() + bytes(size)


@pytest.mark.parametrize(
    ("tree", "member", "compression", "message"),
    [
        ({"list": [{"numpy": 0}] * 1000}, npy((8,), 64), zipfile.ZIP_STORED, "twice"),
        ({"numpy": 0}, npy((8,), 64), zipfile.ZIP_DEFLATED, "compressed members"),
        ({"numpy": 0}, npy((10**12,), 64), zipfile.ZIP_STORED, "not that of its shape"),
        ({"numpy": 0}, npy((7,), 64), zipfile.ZIP_STORED, "not that of its shape"),
        (None, npy((8,), 64), zipfile.ZIP_STORED, "nothing names"),
    ],
    ids=["repeated", "compressed", "huge", "short", "unnamed"],
)
def test_a_file_holds_just_what_it_says(tmp_path, tree, member, compression, message):
    with zipfile.ZipFile(tmp_path / "file", "w", compression) as archive:
        description = {"format": "jbayes", "version": 1, "tree": tree}
        archive.writestr("description.json", json.dumps(description))
        archive.writestr("0.npy", member)
    with pytest.raises(ValueError, match=message):
        jb.load(tmp_path / "file")


def test_a_missing_folder_is_made(tmp_path):
    jb.save(tmp_path / "new" / "folder" / "model", QUAKES)
    identical(jb.load(tmp_path / "new" / "folder" / "model"), QUAKES)
