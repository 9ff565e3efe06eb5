"""The textbook's steps in plain PyTorch, in full float32, on a GPU if there is one."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks.case import Answer, Trial
from benchmarks.problems import Problem
from benchmarks.trials import inertia

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def _trial(run: Callable, arrays: tuple, answer: Callable[[Any], Answer]) -> Trial:
    tensors = [torch.as_tensor(array, device=_DEVICE) for array in arrays]
    # Fetching the small result is what waits for the device.
    return Trial(lambda: [part.cpu().numpy() for part in run(*tensors)], answer)


def _diagonal_step(x: Any, squares: Any, weights: Any, mean: Any, variance: Any) -> tuple:
    level = weights.log() - (variance.log() + mean**2 / variance).sum(1) / 2
    joint = torch.addmm(level, x, (mean / variance).T).addmm_(squares, (-0.5 / variance).T)
    posterior = joint.softmax(1).T
    count = posterior.sum(1, keepdim=True)
    mean = posterior @ x / count
    return count[:, 0] / len(x), mean, posterior @ squares / count - mean**2


def _full_step(columns: Any, weights: Any, mean: Any, covariance: Any) -> tuple:
    factor = torch.linalg.cholesky_ex(covariance).L
    level = weights.log() - factor.diagonal(dim1=1, dim2=2).log().sum(1)
    whitened = torch.linalg.inv_ex(factor).inverse @ (columns - mean[..., None])
    posterior = (level[:, None] - whitened.square_().sum(1) / 2).softmax(0)
    count = posterior.sum(1, keepdim=True)
    mean = posterior @ columns.T / count
    gaps = columns - mean[..., None]
    # One product for each component: a batched one does not share out so long a sum.
    scatter = torch.stack([(p * gap) @ gap.T for p, gap in zip(posterior, gaps, strict=True)])
    return count[:, 0] / columns.shape[1], mean, scatter / count[..., None]


def em(problem: Problem, steps: int) -> Trial:
    def run(x: Any, *model: Any) -> tuple:
        diagonal = problem.spec.family == "diag"
        step, data = (_diagonal_step, (x, x**2)) if diagonal else (_full_step, (x.T.contiguous(),))
        for _ in range(steps):
            model = step(*data, *model)
        return model[:2]

    arrays = problem.x, problem.weights, problem.location, problem.spread
    return _trial(run, arrays, lambda found: {"weights": found[0], "location": found[1]})


def lloyd(problem: Problem, steps: int) -> Trial:
    def run(x: Any, centers: Any) -> tuple:
        for _ in range(steps):
            labels = torch.addmm(centers.square().sum(1), x, -2 * centers.T).argmin(1)
            counts = torch.bincount(labels, minlength=len(centers))[:, None]
            sums = torch.zeros_like(centers).index_add_(0, labels, x)
            centers = torch.where(counts > 0, sums / counts, centers)
        return (centers,)

    return _trial(run, (problem.x, problem.location), lambda found: inertia(problem, found[0]))
