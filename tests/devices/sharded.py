"""Run verbs on sharded data, beside the same verbs on one device.

JAX settles its devices once, so the tests run this as a program:
`python -m tests.devices.sharded AXES JOBS [PORT RANK]`.
"""

import re
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 2 if sys.argv[3:] else 4)
if sys.argv[3:]:
    address = f"127.0.0.1:{sys.argv[3]}"
    jax.distributed.initialize(address, 2, int(sys.argv[4]), coordinator_bind_address=address)

import jbayes as jb  # noqa: E402
from tests.examples import FAMILIES, TEXTBOOK, draw, hmm, mixture  # noqa: E402
from tests.inputs.cases import logit, regression  # noqa: E402
from tests.oracles import same  # noqa: E402

N = 200_000
ROWS = draw(FAMILIES["diagonal"], N)
BATCH, LENGTHS = ROWS.reshape(400, 500, 2), 500 - np.arange(400, dtype=np.int32)
WEIGHTS = np.arange(N, dtype=np.float32) % 3
MIXTURE, HMM = jax.device_get((mixture(FAMILIES["diagonal"]), hmm(FAMILIES["diagonal"])))
DRIVEN = jb.HMM(
    regression(jb.Normal(variance=[1.0, 2.0]), [0.0, 3.0], lags=1),
    initial=[0.5, 0.5],
    transition=logit([[0.0, -1.0], [-1.0, 0.0]], ["u"]),
)
STEPS = {"max_iter": 4, **TEXTBOOK}


def key():
    return jax.random.key(0)


def padded(x, lengths):
    return jb.Sequences.from_padded(x, lengths)


JOBS = {
    "mixture": (
        lambda x, w: jb.fit(key(), jb.Mixture(jb.Normal(), 2), x, restarts=1, sample_weight=w),
        ROWS,
        WEIGHTS,
    ),
    "posterior": (lambda x: jb.posterior(MIXTURE, x), ROWS),
    "hmm": (lambda *data: jb.em(HMM, padded(*data), **STEPS), BATCH, LENGTHS),
    "scores": (lambda *data: jb.log_prob(HMM, padded(*data)), BATCH, LENGTHS),
    "inputs": (
        lambda x, n: jb.em_step(DRIVEN, padded({"y": x[..., 0], "u": x[..., 1]}, n)),
        BATCH,
        LENGTHS,
    ),
    "viterbi": (lambda *data: jb.hmm.viterbi(HMM, padded(*data)), BATCH, LENGTHS),
    "kmeans": (lambda x: jb.kmeans.fit(key(), x, 2, restarts=1, tol=0), ROWS),
    "experiments": (jax.vmap(lambda x: jb.em(MIXTURE, x, **STEPS)), BATCH),
}
#: The rows of a search's largest sample, which every device gets. Floors come from 5,120 rows.
SAMPLES = {"mixture": 65_536, "kmeans": 8192}


def largest_exchange(text):
    """The most numbers that one collective operation in a compiled program moves."""
    results = re.findall(r"= (.*?) (?:all-|collective-|reduce-scatter)[\w-]*\(", text)
    shapes = (shape for result in results for shape in re.findall(r"\[([\d,]+)\]", result))
    return max((np.prod([int(n) for n in shape.split(",")]) for shape in shapes), default=0)


def essentials(result):
    if isinstance(result, jb.Fit):
        return result.model, result.log_likelihood, result.status
    return (result.centers.sort(axis=0), result.inertia) if hasattr(result, "centers") else result


def main(axes, names):
    mesh = Mesh(jax.devices(), "rows") if axes == "automatic" else jax.make_mesh((4,), ("rows",))
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    for name in names.split(","):
        verb, *arrays = JOBS[name]
        spread = [jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in arrays]
        program = verb  # Several processes take the eager route.
        if jax.process_count() == 1:
            program = jax.jit(verb).lower(*spread).compile()
            moved = largest_exchange(program.as_text())
            assert moved <= 2 * SAMPLES.get(name, 5120), f"{name} exchanges {moved} numbers"
        found, right = essentials(program(*spread)), essentials(verb(*arrays))
        for ours, theirs in zip(*map(jax.tree.leaves, (found, right)), strict=True):
            for shard in ours.addressable_shards:
                same(shard.data, np.asarray(theirs)[shard.index], 1e-3, 1e-3)


if __name__ == "__main__":
    main(*sys.argv[1:3])
