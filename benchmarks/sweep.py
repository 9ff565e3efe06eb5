"""Cases drawn at random, to find the shapes that nobody tuned for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.calls.call import as_case, every_call
from benchmarks.case import Case
from benchmarks.problems import CHAINS, FAMILIES, Spec
from benchmarks.races import KMEANS, PLAIN, capable, race

ITERATING = ("em", "lloyd")
STEPS = 5
#: About the most that a peer should need for one run.
PEER_SECONDS = 2
#: The most numbers in a peer's largest array.
ENTRIES = 5e7


def draw(count: int, seed: int) -> list[Case]:
    """Races of the main verbs, by turns with each of the other verbs.

    Case i depends only on the seed and on i, so a pattern can pick it out again.
    """
    names, cases = list(every_call()), []
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        case, interface = _call(names[index // 2 % len(names)], rng) if index % 2 else _race(rng)
        cases.append(replace(case, name=f"{case.name}-{interface}@{index:03}"))
    return cases


def _pick[T](rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def _size(rng: np.random.Generator, least: float, most: float) -> int:
    return round(least * (most / least) ** rng.random())


def _call(name: str, rng: np.random.Generator) -> tuple[Case, str]:
    call = every_call()[name]
    interface = _pick(rng, call.interfaces)
    while True:
        spec = replace(_spec(rng, "kmeans"), batch=_size(rng, 2, 500) * (interface == "vmap"))
        if (spec.batch or 1) * call.cost(spec.rows, spec.k, spec.d) <= 1e9 * PEER_SECONDS / 2:
            return as_case(name, spec, interface), interface


def _race(rng: np.random.Generator) -> tuple[Case, str]:
    kind = _pick(rng, ["hmm", "hmm", "mixture", "mixture", "kmeans"])
    scores = ["em", "em", "em", "log_likelihood", "log_prob", "posterior", "impute"]
    verbs = {"hmm": [*scores, "viterbi", "filter"], "mixture": scores, "kmeans": KMEANS}
    verb = _pick(rng, verbs[kind])
    while True:
        spec = _spec(rng, kind)
        interfaces = ["eager", "jit", "vmap"]
        if verb in ITERATING and capable(verb, spec)[0] == "sklearn":
            interfaces.append("estimator")
        interface = _pick(rng, interfaces)
        spec = replace(spec, batch=_size(rng, 2, 500) if interface == "vmap" else 0)
        if _sound(verb, spec) and _affordable(verb, spec):
            break
    steps = STEPS if verb in ITERATING else None
    return race(verb, spec, steps=steps, interfaces=[interface], tolerance=1e-2), interface


def _spec(rng: np.random.Generator, kind: str) -> Spec:
    family = "diag" if kind == "kmeans" else _pick(rng, FAMILIES)
    rows = _size(rng, 50, 10_000_000)
    many = kind == "hmm" and rng.random() < 0.7
    sequences = _size(rng, 2, min(rows / 5, 100_000)) if many else 1
    # No other library checks the answer for gaps in columns that depend on each other.
    may_miss = kind != "kmeans" and family not in ("full", "tied", "multinomial")
    return Spec(
        family,
        rows // sequences,
        k=_size(rng, 2, 256),
        d=_size(rng, 2 if family == "multinomial" else 1, 256),
        chain=_pick(rng, ["dense", *CHAINS]) if kind == "hmm" else None,
        sequences=sequences,
        ragged=_pick(rng, [0, 0, 0.5, 1.5]) if many else 0,
        separation=_pick(rng, [1, 4, 4, 30]),
        missing=0.1 if may_miss and rng.random() < 0.2 else 0,
        dtype="float64" if rng.random() < 0.15 else "float32",
        seed=int(rng.integers(2**31)),
    )


def _sound(verb: str, spec: Spec) -> bool:
    """Whether a peer can do it, and no component collapses, which libraries treat differently."""
    if verb in PLAIN and spec.family in ("full", "tied"):
        return False
    if verb == "impute" and not (spec.missing and spec.family in ("diag", "spherical", "poisson")):
        return False
    needed = 10 + 5 * spec.d * (spec.family == "full") if verb in ITERATING else 0
    reaches_all = spec.chain != "left-to-right" or spec.rows >= 4 * spec.k
    return spec.rows * spec.sequences >= 2 * needed * spec.k + spec.k and reaches_all


def _affordable(verb: str, spec: Spec) -> bool:
    """By a rough model of the slowest peer: arithmetic on rows, and Python for each loop."""
    sets, k, d = spec.batch or 1, spec.k, spec.d
    rows = sets * spec.rows * spec.sequences
    cells = d * (1 + d / 30) if spec.family in ("full", "tied") else d
    row = 1e-9 * (0.1 * k * (d + 8) if verb in KMEANS else 30 * (k + d) + 3 * k * cells)
    loops = 1 + k / 4
    if spec.chain:
        row += 1e-9 * k * k * (3 if spec.chain in ("dense", "sticky") else 15)
        longest = spec.rows * np.exp(2 * spec.ragged)
        loops = longest / 5 if capable(verb, spec) == ["numpy"] else spec.sequences * loops
    seconds = (rows * row + 1e-4 * sets * loops) * (STEPS if verb in ITERATING else 1)
    width = d if verb in KMEANS else k * d / sets + k + 4 * d
    return seconds <= PEER_SECONDS and rows * width <= ENTRIES
