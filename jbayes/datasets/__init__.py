"""Three small real data sets, as NumPy arrays."""

from importlib import resources

import numpy as np


def _read(name: str) -> np.ndarray:
    text = resources.files(__name__).joinpath(f"{name}.csv").read_text(encoding="utf-8")
    return np.loadtxt(text.splitlines(), delimiter=",", skiprows=1)


def earthquakes() -> np.ndarray:
    """`(107,)` counts of earthquakes of magnitude 7 or more in each year from 1900 to 2006.

    From the United States Geological Survey, as tabulated by Zucchini and MacDonald (2009).

    >>> print(jb.datasets.earthquakes()[:3])
    [13 14  8]
    """
    return _read("earthquakes")[:, 1].astype(int)


def faithful() -> np.ndarray:
    """`(272, 2)` eruptions of the Old Faithful geyser: duration and wait, in minutes.

    From Azzalini and Bowman (1990).

    >>> print(jb.datasets.faithful()[0])
    [ 3.6 79. ]
    """
    return _read("faithful")


def galaxies() -> np.ndarray:
    """`(82,)` velocities of galaxies in the Corona Borealis region, in km/s.

    From Postman, Huchra and Geller (1986), as in R's MASS.

    >>> print(jb.datasets.galaxies()[:2])
    [9172. 9350.]
    """
    return _read("galaxies")
