"""Seating customers in a Chinese restaurant or a Pitman-Yor one."""

from functools import partial

from benchmarks.case import Case, Entrant
from benchmarks.restaurants import DRAWS, Restaurant

CUSTOMERS = 1_000_000


def restaurant(discount: float, factor: int) -> Restaurant:
    return Restaurant(discount, factor * CUSTOMERS)


CASES = [
    Case(
        f"restaurant/sample/n{CUSTOMERS}-discount{discount}",
        partial(restaurant, discount, 1),
        [
            Entrant("jbayes", "seat"),
            Entrant("numba", "seat", note="urn"),
            Entrant("numba", "seat", {"copying": True}, "jbayes' method", role="aside"),
        ],
        target,
        units=DRAWS,
        scaled=partial(restaurant, discount),
    )
    for discount, target in [(0.0, 1), (0.4, 1), (0.7, 10)]
]
