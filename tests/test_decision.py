import jax
import numpy as np
import pytest
from scipy import stats

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, mixture
from tests.oracles import close


def test_losses_and_rejection():
    posterior, loss = [[0.75, 0.25], [0.95, 0.05]], [[0, 1], [8, 0]]
    close(jb.decision.risk(posterior, loss), [[2, 0.75], [0.4, 0.95]])
    assert jb.decision.decide(posterior, loss).tolist() == [1, 0]
    assert jb.decision.decide(posterior, loss, 0.5).tolist() == [jb.decision.REJECT, 0]
    with pytest.raises(ValueError, match="sum to 1"):
        jb.decision.decide([0.5, 0.2])
    assert jax.jit(jb.decision.decide)(np.array([0.5, np.nan])) == -1


@pytest.mark.parametrize(("name", "shape"), [("categorical", (2, 3)), ("multinomial", (9, 9, 9))])
def test_the_exact_error_matches_enumeration(name, shape):
    model, x = mixture(FAMILIES[name]), np.array(list(np.ndindex(shape)))
    x = x[x.sum(axis=1) == 8] if name == "multinomial" else x
    joint = np.exp(oracles.log_emissions(model.family, x)) * [0.4, 0.6]
    close(jb.decision.bayes_error(model), joint.min(axis=1).sum())


def test_the_estimated_error_of_two_normals():
    model = jb.Mixture(jb.Normal([-1, 1], [1, 1]), weights=[0.5, 0.5])
    value, error = jb.decision.estimate_bayes_error(KEY, model, 20_000)
    assert error < 0.002 and abs(value - stats.norm.cdf(-1)) < 5 * error
    with pytest.raises(ValueError, match="estimate_bayes_error"):
        jb.decision.bayes_error(model)


def test_evidence_that_swings_back_after_many_rows():
    coins = jb.Mixture(jb.Bernoulli([0.25, 0.75]), weights=[0.3, 0.7])
    path = np.asarray(jb.decision.sequential_posterior(coins, np.repeat([0, 1], 300)))
    close(path[[299, -1]], [[1, 0], [0.3, 0.7]], atol=1e-4)
