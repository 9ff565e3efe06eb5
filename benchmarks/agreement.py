"""Which answers are right."""

import numpy as np

from benchmarks.case import Answer


def difference(answer: Answer, reference: Answer) -> float:
    """The worst relative error in norm, or share of labels that differ, over the shared names."""
    worst = 0.0
    for name in answer.keys() & reference.keys():
        ours, theirs = np.ravel(answer[name]), np.ravel(reference[name])
        if ours.shape != theirs.shape:
            return np.inf
        if theirs.dtype.kind in "biu":
            error = np.mean(ours != theirs)
        else:
            theirs = theirs.astype(float)
            error = np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)
        worst = np.maximum(worst, error)
    return float(worst)


def objections(answers: dict[str, Answer], tolerance: float) -> dict[str, str]:
    """What is wrong with each wrong answer.

    The reference is the answer that most others agree with, and the earliest of those.
    """
    found = {
        label: "its answer is not finite"
        for label, answer in answers.items()
        if not all(np.isfinite(value).all() for value in answer.values())
    }
    finite = [label for label in answers if label not in found]
    errors = {b: {a: difference(answers[a], answers[b]) for a in finite} for b in finite}
    if finite:
        reference = max(finite, key=lambda b: sum(e <= tolerance for e in errors[b].values()))
        for label, error in errors[reference].items():
            if error > tolerance:
                found[label] = f"differs from {reference} by {error:.1e} (allowed: {tolerance:.0e})"
    return found


def objective(answer: Answer) -> float:
    (value,) = answer.values()
    return float(np.sum(value))


def reaches(found: float, best: float) -> bool:
    """Whether a log-likelihood is at most 1 nat short, beyond the rounding of float32."""
    return found >= best - 1 - 1e-6 * abs(best)


def shortfalls(answers: dict[str, Answer], judged: list[str]) -> dict[str, str]:
    """Which `judged` searches miss the best answer: an inertia may be 0.1% above it."""
    found, wrong = {label: objective(answer) for label, answer in answers.items()}, {}
    for label in answers.keys() & judged:
        if "inertia" in answers[label]:
            best = np.nanmin([*found.values()])
            reached = found[label] <= 1.001 * best
        else:
            best = np.nanmax([*found.values()])
            reached = reaches(found[label], best)
        if not reached:
            wrong[label] = f"it reached {found[label]:,.1f}, and another {best:,.1f}"
    return wrong
