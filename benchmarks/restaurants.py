"""The restaurant problem, whose answers are random and so are checked against their law."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Answer

#: The seatings in one run. An urn's time follows the number of tables, which varies widely.
DRAWS = 4


class Restaurant(NamedTuple):
    discount: float
    customers: int
    concentration: float = 1.0

    def check(self, seatings: Sequence[Any]) -> Answer:
        """Raise unless new tables and the first table get the customers that they should."""
        earlier = np.arange(1, self.customers)
        for tables in map(np.asarray, seatings):
            count = np.maximum.accumulate(tables)[:-1] + 1
            at_first = np.cumsum(tables == 0)[:-1]
            for event, weight in [
                (tables[1:] == count, self.concentration + self.discount * count),
                (tables[1:] == 0, at_first - self.discount),
            ]:
                p = weight / (earlier + self.concentration)
                if abs((event - p).sum()) > 6 * np.sqrt((p * (1 - p)).sum()):
                    raise ValueError(f"{event.sum()} customers where {p.sum():.0f} were expected")
        return {}
