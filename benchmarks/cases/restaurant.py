"""Seating customers in a Chinese restaurant or a Pitman-Yor one."""

from functools import partial

from benchmarks.case import Case, Entrant
from benchmarks.restaurants import DRAWS, Restaurant

CUSTOMERS = 1_000_000

CASES = [
    Case(
        f"restaurant/sample/n{CUSTOMERS}-discount{discount}",
        partial(Restaurant, discount, CUSTOMERS),
        [
            Entrant("jbayes", "seat"),
            Entrant("numba", "seat", note="urn"),
            Entrant("numba", "seat", {"copying": True}, "jbayes' method", role="aside"),
        ],
        target,
        units=DRAWS,
        scaled=lambda factor, discount=discount: Restaurant(discount, factor * CUSTOMERS),
    )
    for discount, target in [(0.0, 1), (0.4, 1), (0.7, 10)]
]
