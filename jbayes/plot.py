"""Pictures, by matplotlib. Each draws on `ax`, or on the current axes, and returns them."""

from typing import Any

import jax
import numpy as np

from jbayes import chain, conjugate, crp, dp
from jbayes.data.reading import read
from jbayes.families import Family, Multinomial, MultivariateNormal, Normal
from jbayes.fitting.result import Fit
from jbayes.latent.markov import HMM
from jbayes.latent.mixture import Mixture
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.host import as_data
from jbayes.priors import Dirichlet
from jbayes.tables.frames import columns_of, is_table, pick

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
    x: Any,
    *,
    column: str | None = None,
    key: jax.Array | None = None,
    bins: Any = 30,
    ax: Any = None,
) -> Any:
    """A model's density over the histogram of one column.

    A mixture shows its components too, and an HMM its states in the long run. The posterior of an
    infinite mixture shows its predictive density, with a 95% band if there is a `key`. A model that
    knows its columns' names gets a panel for each that `x` has, or shows the one named `column`.
    """
    if not isinstance(model, dp.Posterior):
        model.refuse_inputs("plot.density")
    ax = _axes(ax)
    margins = _margins(model.model.family if isinstance(model, dp.Posterior) else model.family)
    names = _shown(margins, x, column)
    for name, panel in zip(names, _panels(ax, len(names)), strict=True):
        family, cells = margins[name], x if not is_table(x) else _pick(x, name)
        grid, points = _histogram(_axes(panel, name, "density"), family, name, cells, bins)
        if isinstance(model, dp.Posterior):
            points = jax.numpy.asarray(points)
            if key is not None:
                band = dp.density_band(key, model, points, 0.95)
                panel.fill_between(grid, *band, alpha=0.35, zorder=2)
            total = dp.density(model, points)
        else:
            shares = chain.stationary(model.transition) if isinstance(model, HMM) else model.weights
            parts = np.asarray(shares) * np.exp(family.log_prob(points))
            panel.plot(grid, parts, "--")
            total = parts.sum(axis=1)
        panel.plot(grid, total, color="black")
    return ax


def _margins(family: Family, name: str | None = None) -> dict[Any, Family]:
    """For each column's name, the family that scores it."""
    if not (parts := family.by_name()):
        return dict.fromkeys(family.columns or [name], family)
    return {k: f for key, part in parts.items() for k, f in _margins(part, key).items()}


def _shown(margins: dict, x: Any, column: str | None) -> list:
    if column is not None or len(margins) == 1:
        wanted = list(margins) if column is None else [column]
    else:
        wanted = list(columns_of(x)) if is_table(x) else [getattr(x, "name", None)]
    if not (names := [name for name in wanted if name in margins]):
        raise ValueError(f"the model has the columns {list(margins)}: name one with column=")
    return names


def _pick(table: Any, name: str | None) -> Any:
    return as_data(table) if name is None else pick(columns_of(table), name, "the picture")


def _panels(ax: Any, count: int) -> list:
    if count == 1:
        return [ax]
    ax.set_axis_off()
    return [ax.inset_axes((i / (count - 0.25), 0, 0.75 / (count - 0.25), 1)) for i in range(count)]


def _histogram(ax: Any, family: Family, name: Any, x: Any, bins: Any) -> tuple[Any, Any]:
    """Draw it. Returns a grid over it, and rows with the grid's values and gaps elsewhere."""
    if isinstance(family, Multinomial):
        raise ValueError("a multinomial's counts have no density one column at a time")
    count, index = (len(family.columns), family.columns.index(name)) if family.columns else (1, 0)
    levels = family.levels_by_column(count)[index]
    numbers = read(family.replace(columns=None, levels=levels), x, fitting=False)[1]
    values = _column(numbers, "x")
    values = values[~np.isnan(values)]
    values = np.angle(np.exp(1j * values)) if family.circular else values
    low, high = values.min(), values.max()
    grid = np.linspace(low - (high - low) / 10, high + (high - low) / 10, 400)
    if family.discrete:
        grid = np.unique(np.linspace(low, high, 400).round())
        bins = np.arange(low - 0.5, high + 1) if high - low < 100 else bins
    ax.hist(values, bins, density=True, color=_GREY)
    if levels:
        ax.set_xticks(range(len(levels)), map(str, levels), parse_math=False, usetex=False)
    rows = np.where(np.arange(count) == index, grid[:, None], np.nan)
    return grid, rows if family.columns else rows.reshape(-1, *numbers.shape[1:])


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
        ax.scatter(
            *np.asarray(read(family, x, fitting=False)[1])[:, pair].T, s=8, c=colors, alpha=0.6
        )
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(-2 * np.log1p(-mass)) * np.stack([np.cos(angle), np.sin(angle)])
    for k, factor in enumerate(np.linalg.cholesky(covariance[:, pair][:, :, pair])):
        ax.plot(*(mean[k, pair, None] + factor @ circle), color=f"C{k}")
    return ax


def states(path: ArrayLike, x: ArrayLike = None, *, time: ArrayLike = None, ax: Any = None) -> Any:
    """A band of colour for each stay in a state, behind the series `x`.

    `time` holds numbers or dates.
    """
    path = _column(path, "path").astype(int)
    ax = _axes(ax)
    time = np.arange(len(path)) if time is None else _column(_on_axis(ax.xaxis, time), "time")
    if len(time) != len(path):
        raise ValueError(f"time has {len(time)} entries, but path has {len(path)}")
    half = np.diff(time) / 2 if len(time) > 1 else np.array([0.5])
    edges = np.concatenate([time[:1] - half[0], time + np.append(half, half[-1])[: len(time)]])
    starts = np.flatnonzero(np.diff(path, prepend=-2))
    spans = np.column_stack([edges[starts], np.diff(edges[np.append(starts, len(path))])])
    for k in np.unique(path[path >= 0]):
        style = {"facecolor": f"C{k}", "alpha": 0.3, "label": f"state {k}"}
        ax.broken_barh(
            spans[path[starts] == k], (0, 1), transform=ax.get_xaxis_transform(), **style
        )
    if x is not None:
        ax.plot(time, np.asarray(x, float), color="black", linewidth=1)
    ax.update_datalim([(edges[0], 0), (edges[-1], 0)], updatey=False)
    ax.margins(x=0)
    return ax


def _on_axis(axis: Any, time: Any) -> Any:
    """The numbers by which `axis` places these times. Dates make it show dates."""
    if str(getattr(time, "dtype", "")).startswith("period"):
        time = [period.to_timestamp() for period in time]
    time = np.asarray(time)
    if time.dtype.kind in "SUTm" or isinstance(time.flat[0], str):
        raise ValueError(f"time holds {time.flat[0]!r}: convert it to dates or numbers")
    axis.update_units(time)
    return axis.convert_units(time)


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
