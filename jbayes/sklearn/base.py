"""What the estimators share."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jbayes.numerics.status import Status

#: Up to this many rows are put in order before starts are drawn from them.
_MOST_SORTED = 1024


class Estimator(BaseEstimator):
    """Computes in the data's own precision, as scikit-learn does, and keeps NumPy arrays."""

    def _rows(self, X: Any, y: Any = "no_validation", *, fitting: bool = False) -> Any:
        if not fitting:
            check_is_fitted(self)
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        floats = [np.float64, np.float32]
        return validate_data(self, X, y, reset=fitting, dtype=floats, ensure_all_finite=finite)


def call(verb: Callable, dtype: np.dtype, *args: Any, **options: Any) -> Any:
    """Run a verb in this precision, and bring its result to the host."""
    with jax.enable_x64(dtype == np.float64):
        return jax.tree.map(np.array, verb(*args, **options))


def as_key(random_state: Any) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def as_weights(sample_weight: Any, X: np.ndarray) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=X.dtype, input_name="sample_weight")
    check_consistent_length(X, weights)
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight needs one weight from 0 for each row, and not all zero")
    return weights


def merged(X: np.ndarray, weights: np.ndarray | None, k: int) -> tuple[np.ndarray, Any]:
    """A small table's distinct rows and their weights, so that no order or repeat moves a start."""
    if len(X) < k:
        raise ValueError(f"n_samples={len(X)} is too few for {k} clusters")
    if len(X) > _MOST_SORTED:
        return X, weights
    rows, which = np.unique(X, axis=0, return_inverse=True)
    totals = np.bincount(which, weights).astype(X.dtype)
    return (rows[totals > 0], totals[totals > 0]) if (totals > 0).sum() >= k else (X, weights)


def warn_unless_converged(status: Any, tol: float) -> None:
    if status == Status.FAILED:
        raise ValueError("the fit failed: its likelihood is not finite, so rescale the data")
    if status == Status.DEGENERATE:
        message = (
            "a cluster is empty, repeats another or has collapsed: use fewer clusters or columns"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    elif status == Status.MAX_ITER and tol > 0:
        warnings.warn("the fit did not converge: raise max_iter", ConvergenceWarning, stacklevel=3)
