"""Compile the hot paths for an H100, with or without one, and read the compiled programs."""

import importlib.util
import re
from functools import partial

import jax
import numpy as np
import pytest
from jax.experimental import topologies

import jbayes as jb
from jbayes.fast.devices import GPU
from tests.examples import SHAPED, draw, mixture

needs_plugin = pytest.mark.skipif(
    not importlib.util.find_spec("jax_plugins"), reason="JAX's CUDA plug-in is not installed"
)
pytestmark = [needs_plugin, pytest.mark.slow]

CARD = """
gpu_device_info { threads_per_block_limit:1024 threads_per_warp:32 shared_memory_per_block:49152
  shared_memory_per_core:233472 threads_per_core_limit:2048 core_count:132 fpus_per_core:128
  block_dim_limit_x:2147483647 block_dim_limit_y:65535 block_dim_limit_z:65535
  memory_bandwidth:3352320000000 l2_cache_size:52428800 clock_rate_ghz:1.98
  device_memory_size:84929347584 shared_memory_per_block_optin:232448
  cuda_compute_capability{major:9} registers_per_core_limit:65536 registers_per_block_limit:65536 }
platform_name:"CUDA" dnn_version_info{major:9 minor:7} runtime_version{major:12 minor:9}
device_description_str:"NVIDIA H100 80GB HBM3"
"""
DRIVEN = jb.HMM(jb.Regression(jb.Poisson(), "z", lags=1), 3, transition=jb.Logit("z"))
TIED = {"emissions.coefficients": True}


def for_card(function, *arguments):
    """Lowered for an H100. A tuple among the arguments is the shape of an array of floats."""
    card = topologies.get_topology_desc(platform="cuda", target_config=CARD, topology="1x1x1")
    there = jax.sharding.make_single_device_sharding(card.devices[0])

    def placeholder(leaf):
        shape, dtype = (leaf, np.float32) if type(leaf) is tuple else (leaf.shape, leaf.dtype)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=there)

    shapes = jax.tree.map(placeholder, list(arguments), is_leaf=lambda leaf: type(leaf) is tuple)
    lowered = jax.jit(function).lower(*shapes)
    products = re.findall(r"stablehlo.dot_general .*", lowered.as_text())
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)
    assert "callback" not in lowered.as_text()
    return lowered


def compiled(function, *arguments):
    return for_card(function, *arguments).compile()


def sequential_steps(program, route):
    """The loop trips on the longest chain, taking the `route` (min or max) at each branch.

    A loop that runs until it is satisfied counts once.
    """
    bodies = dict(
        re.findall(r"^(?:ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", program.as_text(), re.S | re.M)
    )

    def steps(name):
        total = 0
        for line in bodies[name].splitlines():
            if " while(" in line:
                trips = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
                inner = steps(re.search(r"body=%([\w.-]+)", line)[1])
                total += (int(trips[1]) if trips else 1) * max(inner, 1)
            elif " conditional(" in line:
                branches = re.search(
                    r"(?:branch_computations|true_computation)=(.*?)(, meta|$)", line
                )[1]
                total += route(map(steps, re.findall(r"%([\w.-]+)", branches)))
            elif " call(" in line:
                total += steps(re.search(r"to_apply=%([\w.-]+)", line)[1])
        return total

    return steps(re.search(r"^ENTRY %(\S+)", program.as_text(), re.M)[1])


def chain(k):
    family = jb.Normal(np.arange(k), np.ones(k))
    return jb.HMM(family, initial=np.full(k, 1 / k), transition=np.full((k, k), 1 / k))


def test_the_count_of_steps_sees_a_sequential_scan():
    program = compiled(lambda x: jax.lax.scan(lambda a, b: (a * b + 1, a), 0.0, x), (5000,))
    assert sequential_steps(program, min) == 5000


@pytest.mark.parametrize("verb", [jb.hmm.viterbi, jb.em_step])
def test_a_million_steps_run_in_parallel(verb):
    program = compiled(verb, chain(4), (1_000_000,))
    assert GPU.unroll * sequential_steps(program, min) <= 2000
    # A left-to-right chain takes the longest route, and sweeps three more times each way.
    assert GPU.unroll * sequential_steps(program, max) + 6 * GPU.chunk <= 2000


@pytest.mark.parametrize("verb", [jb.hmm.viterbi, jb.em_step])
def test_many_states_need_memory_in_proportion_to_steps_times_states(verb):
    steps, k = 50_000, 200
    program = compiled(verb, chain(k), (steps,))
    assert program.memory_analysis().temp_size_in_bytes <= 20 * 4 * steps * k


def test_transitions_that_depend_on_inputs_are_never_all_held():
    steps, k = 8_000_000, 16
    moves = jb.Logit("z", intercept=np.zeros((k, k)), coefficients=np.zeros((k, k, 1)))
    model = chain(k).replace(transition=moves)
    program = compiled(jb.em_step, model, {"y": (steps,), "z": (steps,)})
    assert program.memory_analysis().temp_size_in_bytes <= 4 * steps * k * k / 2


def test_the_families_for_shaped_data_take_full_precision_and_little_memory():
    family = jb.Product(**SHAPED)
    x = jax.tree.map(lambda leaf: (1_000_000, *leaf.shape[1:]), draw(family, 2))
    program = compiled(partial(jb.em_step, complete=True), mixture(family), x)
    assert program.memory_analysis().temp_size_in_bytes <= 1e9


def test_a_mixtures_memory_does_not_grow_with_its_rows():
    k, d = 256, 128
    model = jb.Mixture(jb.Normal(np.zeros((k, d)), np.ones((k, d))), weights=np.full(k, 1 / k))
    small, large = (
        compiled(jb.em, model, (n, d)).memory_analysis().temp_size_in_bytes
        for n in (2_000_000, 10_000_000)
    )
    assert large <= 1.05 * small and large <= 2e9


@pytest.mark.parametrize(
    "function",
    [
        lambda key, x: jb.fit(key, jb.Mixture(jb.Categorical(num_symbols=50), 8), x),
        lambda key, x: jb.fit(key, jb.HMM(jb.Poisson(), 16), x),
        lambda key, x: jb.fit(key, DRIVEN, {"y": x[:, 0], "z": x[:, 1:4]}, tied=TIED),
        lambda key, x: jb.kmeans.fit(key, x, 64),
        lambda key, x: jax.vmap(jb.kmeans.lloyd, (0, None))(x[:64].reshape(2, 32, -1), x),
    ],
    ids=["categorical", "hmm", "inputs", "k-means", "k-means-batch"],
)
def test_fits_add_no_floats_in_an_order_left_to_chance(function, request):
    lowered = for_card(function, jax.random.key(0), (100_000, 20))
    text = lowered.as_text()
    if request.node.callspec.id in (
        "categorical",
        "k-means",
    ):  # The others would add little but minutes.
        lowered.compile()
    scatters = re.findall(r'"stablehlo.scatter".*?stablehlo.return', text, re.S)
    assert not [
        s for s in scatters if re.search(r"stablehlo.add .*f32", s) and "indices = true" not in s
    ]
