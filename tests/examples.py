"""Models and data that several tests share."""

import jax
import numpy as np

import jbayes as jb
from tests.oracles import law_of

KEY = jax.random.key(0)
TEXTBOOK = {"tol": 0, "accelerate": False}
MEANS = np.array([[0.0, 1.0], [3.0, -1.0]])
COVARIANCES = np.array([[[1.0, 0.5], [0.5, 2.0]], [[0.7, -0.3], [-0.3, 0.5]]])

FAMILIES = {
    "bernoulli": jb.Bernoulli([[0.2, 0.3, 0.8], [0.9, 0.7, 0.3]]),
    "binomial": jb.Binomial([[0.2, 0.6], [0.7, 0.3]], trials=[10, 4]),
    "poisson": jb.Poisson([2.0, 9.0]),
    "categorical": jb.Categorical(
        [[[0.2, 0.8, 0], [0.6, 0.3, 0.1]], [[0.7, 0.3, 0], [0.1, 0.2, 0.7]]], num_symbols=(2, 3)
    ),
    "multinomial": jb.Multinomial([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]], trials=8),
    "diagonal": jb.Normal(MEANS, [[1.0, 2.0], [0.5, 0.7]]),
    "spherical": jb.SphericalNormal(MEANS, [1.0, 0.5]),
    "full": jb.MultivariateNormal(MEANS, COVARIANCES),
    "tied": jb.TiedNormal(MEANS, COVARIANCES[0]),
    "product": jb.Product(rt=jb.Normal([0.0, 3.0], [1.0, 0.5]), hit=jb.Bernoulli([0.3, 0.8])),
}

#: Families for skewed, bounded, overdispersed, heavy-tailed, circular and compound data.
SHAPED = {
    "gamma": jb.Gamma(mean=[1.0, 12.0], shape=[1.5, 8.0]),
    "log-normal": jb.LogNormal(MEANS, [[1.0, 2.0], [0.5, 0.7]]),
    "beta": jb.Beta(mean=[0.2, 0.8], precision=[6.0, 20.0]),
    "negative binomial": jb.NegativeBinomial([[3.0, 40.0], [30.0, 4.0]], [[2.0, 5.0], [4.0, 1.0]]),
    "student": jb.StudentT([0.0, 9.0], [1.0, 1.5], [3.0, 4.0]),
    "multivariate student": jb.MultivariateStudentT(3 * MEANS, COVARIANCES, [3.0, 4.0]),
    "von mises": jb.VonMises([3.1, 0.5], [8.0, 4.0]),
    "zero-inflated": jb.ZeroInflated(jb.Poisson([[2.0, 9.0], [12.0, 3.0]]), probs=[[0.3, 0.2]] * 2),
    "submixture": jb.Submixture(
        jb.Normal([-9.0, 3.0, -3.0, 9.0], [1.0, 0.5, 0.7, 1.2]), 2, weights=[[0.4, 0.6], [0.5, 0.5]]
    ),
}

#: Three symbols from two states.
H = jb.HMM(
    jb.Categorical([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]),
    initial=[0.6, 0.4],
    transition=[[0.7, 0.3], [0.2, 0.8]],
)
QUAKES = jb.HMM(
    jb.Poisson([13.0, 20.0, 30.0]), initial=np.full(3, 1 / 3), transition=0.7 * np.eye(3) + 0.1
)


def mixture(family):
    return jb.Mixture(family, weights=[0.4, 0.6])


def hmm(family):
    return jb.HMM(family, initial=[0.4, 0.6], transition=[[0.8, 0.2], [0.3, 0.7]])


def noise(shape):
    return np.random.RandomState(0).standard_normal(shape)


def draw(family, n, seed=0, gaps=0.0):
    """Rows on the host, by NumPy, whose components come in runs."""
    rng = np.random.default_rng(seed)
    return _rows(rng, family, np.cumsum(rng.random(n) < 0.25) % 2, gaps)


def _rows(rng, family, z, gaps):
    if isinstance(family, jb.Product):
        return {name: _rows(rng, part, z, gaps) for name, part in family.parts.items()}
    p = {name: np.asarray(value, float) for name, value in family.values().items()}
    if isinstance(family, jb.Submixture):
        part = (rng.random((len(z), 1)) > p["weights"].cumsum(1)[z, :-1]).sum(1)
        return _rows(rng, family.parts, z * family.num_parts + part, gaps)
    if isinstance(family, jb.ZeroInflated):
        x = _rows(rng, family.family, z, 0)
        x = np.where(rng.random(x.shape) < p["probs"][z], 0, x)
    elif isinstance(family, jb.MultivariateNormal | jb.MultivariateStudentT):
        mean, matrices, *df = p.values()
        factors = np.linalg.cholesky(np.broadcast_to(matrices, (*mean.shape, mean.shape[1])))
        x = np.einsum("nij,nj->ni", factors[z], rng.normal(size=mean[z].shape))
        x = mean[z] + (x / np.sqrt(rng.chisquare(df[0][z]) / df[0][z])[:, None] if df else x)
    elif isinstance(family, jb.Normal):
        spread = p["variance"][:, None] if p["variance"].ndim < p["mean"].ndim else p["variance"]
        x = rng.normal(p["mean"][z], np.sqrt(spread[z]))
    elif isinstance(family, jb.Poisson):
        x = rng.poisson(p["rate"][z])
    elif isinstance(family, jb.Categorical | jb.Multinomial):
        probs = p["probs"] / p["probs"].sum(-1, keepdims=True)
        x = rng.multinomial(int(getattr(family, "trials", 1)), probs[z])
        x = x.argmax(-1) if isinstance(family, jb.Categorical) else x
    elif "probs" in p:
        x = rng.binomial(np.asarray(getattr(family, "trials", 1), int), p["probs"][z])
    else:
        x = law_of(family.with_values({k: v[z] for k, v in p.items()})).rvs(random_state=rng)
    return np.where(rng.random(x.shape) < gaps, np.nan, x).astype(np.float32)


def rows(x, index):
    return jax.tree.map(lambda leaf: leaf[index], x)
