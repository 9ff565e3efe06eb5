"""StepMix, with its answers already one-hot, which it would otherwise redo at every step."""

from typing import Any

import numpy as np
from stepmix import StepMix

from benchmarks.case import Answer, Trial
from benchmarks.problems import SYMBOLS, Problem
from benchmarks.trials import on_host


class _Started(StepMix):
    """StepMix has no option for a start."""

    start: Problem

    def _initialize_parameters(self, X: np.ndarray, random_state: Any) -> None:
        super()._initialize_parameters(X[: 2 * self.n_components] > 0, random_state)
        self.weights_ = self.start.weights.astype(float)
        self._mm.parameters["pis"] = self.start.location.reshape(self.n_components, -1).astype(
            float
        )


def _encode(problem: Problem) -> tuple[Problem, dict[str, Any]]:
    """The problem as StepMix reads it fastest, and the options that say so."""
    spec, x = problem.spec, problem.x.astype(float)
    measurement = spec.family + ("_nan" if spec.missing else "")
    options = {"n_components": spec.k, "measurement": measurement, "progress_bar": 0}
    if spec.family == "categorical":
        x = np.where(np.isnan(x[..., None]), np.nan, x[..., None] == np.arange(SYMBOLS))
        x = x.reshape(*x.shape[:-2], -1)
        options["measurement_params"] = {
            "integer_codes": False,
            "max_n_outcomes": SYMBOLS,
            "total_outcomes": SYMBOLS * spec.d,
        }
    return problem._replace(x=x), options


def em(problem: Problem, steps: int) -> Trial:
    encoded, options = _encode(problem)

    def run(x: np.ndarray) -> dict[str, Any]:
        model = _Started(**options, max_iter=steps, abs_tol=0, random_state=0)
        model.start = problem
        return model.fit(x).get_parameters()

    def answer(fitted: dict[str, Any]) -> Answer:
        return {"location": fitted["measurement"]["pis"], "weights": fitted["weights"]}

    return on_host(encoded, run, answer)


def fit(problem: Problem, starts: int) -> Trial:
    encoded, options = _encode(problem)
    model = StepMix(**options, n_init=starts, random_state=0)
    return on_host(
        encoded, model.fit, lambda m: {"log_likelihood": m.lower_bound_ * len(problem.x)}
    )
