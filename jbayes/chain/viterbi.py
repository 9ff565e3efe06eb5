"""Best paths and sampled paths: a forward pass, then one walk back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.chain.arithmetic import LOG, MAX_PLUS
from jbayes.chain.forward import Filtered, forward, matrix_of, shared_matrix
from jbayes.chain.marginals import in_groups, log_beliefs
from jbayes.chain.relay import Recursion, relay
from jbayes.chain.stream import Chain, Steps, Stream, Track, along_steps
from jbayes.numerics.host import check_count


def best_paths(chain: Chain, stream: Stream, *, add: bool = False) -> tuple[Array, Array]:
    """Each step's most probable state, and increments that `add` up to the paths' log-joint."""

    def keep(steps: Steps, now: Filtered) -> tuple[Array, Array]:
        increments = steps.counted(now.increment)
        return now.belief, increments.sum() if add else increments

    def run(chain: Chain, stream: Stream) -> tuple[Array, Array]:
        track = stream.in_lanes(len(chain.initial))
        (scores, terms), _ = forward(MAX_PLUS, chain, track, keep)
        return walk_back(chain, track, scores), terms.sum() if add else track.layout.join(terms)

    # Reverse derivatives cannot follow linked lanes anyway.
    linked = stream.layout(len(chain.initial)).linked
    return (in_groups(run) if linked else run)(chain, stream)


def draw_paths(key: Array, chain: Chain, stream: Stream, n: int) -> Array:
    """`(n, N)` draws. With Gumbel noise on the beliefs, the best predecessor is a random one."""
    check_count(n, "n")
    track = stream.in_lanes(len(chain.initial))
    scores = track.layout.cut(log_beliefs(chain, stream))

    def one(key: Array) -> Array:
        noise = jax.random.gumbel(key, scores.shape, scores.dtype, mode="high")
        return walk_back(chain, track, scores + noise)

    at_once = max(1, 16 * stream.shapes.block_entries // scores.size)
    return lax.map(one, jax.random.split(key, n), batch_size=min(at_once, n))


def walk_back(chain: Chain, track: Track, scores: Array) -> Array:
    """state[t] = argmax_i scores[t, i] + log transition[i, state[t + 1]]; -1 if there is none."""
    chain, track, scores = lax.stop_gradient((chain, track, scores))
    matrix, count = shared_matrix(LOG, chain), len(chain.initial)
    index = np.arange(count, dtype=np.int32)[:, None]

    def step(matrix: Any, later: Array, inputs: tuple) -> tuple[Array, Array]:
        score, last, transition = inputs
        moves = matrix_of(LOG, matrix, transition)
        if count <= 8 or transition is not None:
            into = MAX_PLUS.total(
                jnp.where(later == index[:, None], moves.swapaxes(0, 1), -jnp.inf)
            )
        else:
            into = jnp.where(later < 0, -jnp.inf, moves[..., 0].T[later].T)
        score = score + jnp.where(last, 0, into)
        best = MAX_PLUS.total(score)
        state = -MAX_PLUS.total(jnp.where(score == best, -index, -count))
        state = jnp.where(best > -jnp.inf, state, -1)
        return state, state

    def chunk(later: Array, inputs: tuple[Steps, Array]) -> tuple[Array, Array]:
        steps, scores = inputs
        scanned = (scores, steps.last, steps.transition)
        later, states = along_steps(step, matrix, later, scanned, track.layout, reverse=True)
        return later, jnp.where(steps.live, states, -1)

    def combine(message: Array, responses: Array, _: None) -> tuple[Array, None]:
        return jnp.where(message == index, responses, -1).max(axis=0), None

    recursion = Recursion(chunk, jnp.equal, reverse=True, basis=jnp.asarray(index), combine=combine)
    # A lane's last step seldom goes against its own score, so that is the first guess.
    blank = (
        scores[min(len(scores) - 1, track.layout.warm_chunks), :, 0]
        .argmax(axis=0)
        .astype(jnp.int32)
    )
    states, _ = relay(recursion, (track.steps, scores), track, blank)
    return track.layout.join(states)
