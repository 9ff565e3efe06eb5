"""Pictures, by matplotlib. Each draws on `ax`, or on the current axes, and returns them."""

from typing import Any

import jax
import numpy as np

from jbayes import chain, conjugate, crp, dp
from jbayes.data.tables import read
from jbayes.families import MultivariateNormal, Normal
from jbayes.fitting.result import Fit
from jbayes.models.markov import HMM
from jbayes.models.mixture import Mixture
from jbayes.numerics.arrays import ArrayLike
from jbayes.priors import Dirichlet

__all__ = ["density", "ellipses", "simplex", "states", "table_growth", "table_sizes", "trace"]

_GREY = "0.8"


def _axes(ax: Any, xlabel: str | None = None, ylabel: str | None = None) -> Any:
    from matplotlib import pyplot

    ax = pyplot.gca() if ax is None else ax
    for axis, label in ((ax.xaxis, xlabel), (ax.yaxis, ylabel)):
        if label is not None:  # A column's name is text, whatever signs it holds.
            axis.set_label_text(label, parse_math=False, usetex=False)
    return ax


def _column(x: ArrayLike, name: str) -> np.ndarray:
    x = np.asarray(x, float)
    if x.ndim == 0 or x.size != len(x) or np.isnan(x).all():
        raise ValueError(f"{name} has shape {x.shape}: this picture needs one column with values")
    return x.ravel()


def trace(fit: Fit, *, ax: Any = None, **style: Any) -> Any:
    """The objective after each step of a fit, or of each fit in a batch."""
    ax = _axes(ax, "step", "objective" if fit.prior else "log-likelihood")
    ax.plot(np.reshape(fit.trace, (-1, fit.trace.shape[-1])).T, **style)
    return ax


def density(
    model: Mixture | HMM | dp.Posterior,
    x: ArrayLike,
    *,
    key: jax.Array | None = None,
    bins: Any = 30,
    ax: Any = None,
) -> Any:
    """A model's density over the histogram of one column.

    A mixture shows its components too, and an HMM its states in the long run. The posterior of an
    infinite mixture shows its predictive density, with a 95% band if there is a `key`.
    """
    row, values = np.shape(x)[1:], _column(x, "x")
    values = values[~np.isnan(values)]
    low, high = values.min(), values.max()
    grid = np.linspace(low - (high - low) / 10, high + (high - low) / 10, 400)
    family = model.model.family if isinstance(model, dp.Posterior) else model.family
    if family is not None and family.discrete:
        grid = np.unique(np.linspace(low, high, 400).round())
        bins = np.arange(low - 0.5, high + 1) if high - low < 100 else bins
    ax, points = _axes(ax, ylabel="density"), grid.reshape(-1, *row)
    ax.hist(values, bins, density=True, color=_GREY)
    if isinstance(model, dp.Posterior):
        if key is not None:
            ax.fill_between(grid, *dp.density_band(key, model, points, 0.95), alpha=0.35, zorder=2)
        total = dp.density(model, points)
    else:
        shares = chain.stationary(model.transition) if isinstance(model, HMM) else model.weights
        parts = np.asarray(shares) * np.exp(model.family.log_prob(points))
        ax.plot(grid, parts, "--")
        total = parts.sum(axis=1)
    ax.plot(grid, total, color="black")
    return ax


def ellipses(
    model: Mixture | HMM,
    x: Any = None,
    *,
    labels: ArrayLike = None,
    columns: tuple[int, int] = (0, 1),
    mass: float = 0.95,
    ax: Any = None,
) -> Any:
    """For each normal component, the ellipse that holds `mass` of two `columns`, over the rows."""
    family, pair = model.family, list(columns)
    if not isinstance(family, Normal | MultivariateNormal) or np.shape(family.mean)[1:] < (2,):
        raise ValueError("ellipses needs a normal family with at least two columns")
    mean = np.asarray(family.mean)
    if isinstance(family, Normal):
        covariance = np.reshape(family.variance, (len(mean), -1, 1)) * np.eye(mean.shape[1])
    else:
        covariance = np.broadcast_to(family.covariance, (*mean.shape, mean.shape[1]))
    ax = _axes(ax, *(family.columns[i] for i in pair if family.columns))
    if x is not None:
        colors = (
            "0.6" if labels is None else [f"C{k}" if k >= 0 else "0.6" for k in np.array(labels)]
        )
        ax.scatter(*np.asarray(read(family, x)[1])[:, pair].T, s=8, c=colors, alpha=0.6)
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(-2 * np.log1p(-mass)) * np.stack([np.cos(angle), np.sin(angle)])
    for k, factor in enumerate(np.linalg.cholesky(covariance[:, pair][:, :, pair])):
        ax.plot(*(mean[k, pair, None] + factor @ circle), color=f"C{k}")
    return ax


def states(path: ArrayLike, x: ArrayLike = None, *, time: ArrayLike = None, ax: Any = None) -> Any:
    """A band of colour for each stay in a state, behind the series `x`. `time` holds numbers."""
    path = _column(path, "path").astype(int)
    time = np.arange(len(path)) if time is None else _column(time, "time")
    half = np.diff(time) / 2 if len(time) > 1 else np.array([0.5])
    edges = np.concatenate([time[:1] - half[0], time + np.append(half, half[-1])[: len(time)]])
    starts = np.flatnonzero(np.diff(path, prepend=-2))
    spans = np.column_stack([edges[starts], np.diff(edges[np.append(starts, len(path))])])
    ax = _axes(ax)
    for k in np.unique(path[path >= 0]):
        style = {"facecolor": f"C{k}", "alpha": 0.3, "label": f"state {k}"}
        ax.broken_barh(
            spans[path[starts] == k], (0, 1), transform=ax.get_xaxis_transform(), **style
        )
    if x is not None:
        ax.plot(time, np.asarray(x, float), color="black", linewidth=1)
    ax.set_xlim(edges[0], edges[-1])
    return ax


def simplex(prior: Dirichlet, *, ax: Any = None) -> Any:
    """The density of a Dirichlet law on three outcomes, over their triangle of probabilities."""
    if not isinstance(prior, Dirichlet) or prior.concentration.shape != (3,):
        raise ValueError("simplex needs a jb.priors.Dirichlet with three concentrations")
    steps = np.array([(i, j, 80 - i - j) for i in range(81) for j in range(81 - i)]) + 0.25
    points = steps / steps.sum(axis=1, keepdims=True)
    corners = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    ax = _axes(ax)
    heights = np.exp(conjugate.log_density(prior, points))
    ax.tricontourf(*(points @ corners).T, heights, levels=12, cmap="Blues")
    ax.fill(*corners.T, fill=False, color="black")
    for k, (corner, side) in enumerate(zip(corners, ("top", "top", "bottom"), strict=True)):
        ax.text(*corner, f"p[{k}] = 1", ha="center", va=side)
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def table_growth(labels: ArrayLike, *, ax: Any = None, **style: Any) -> Any:
    """The number of tables after each arrival, from the table of each customer."""
    ax, tables = _axes(ax, "customers", "tables"), crp.table_growth(labels)
    ax.plot(np.arange(1, len(tables) + 1), tables, drawstyle="steps-post", **style)
    return ax


def table_sizes(labels: ArrayLike, *, log: bool = False, ax: Any = None, **style: Any) -> Any:
    """The tables' sizes against their rank, from the table of each customer."""
    ax, sizes = _axes(ax, "rank", "customers"), np.asarray(crp.table_sizes(labels))
    sizes = np.sort(sizes[sizes > 0])[::-1]
    (ax.loglog if log else ax.plot)(np.arange(1, len(sizes) + 1), sizes, ".-", **style)
    return ax
