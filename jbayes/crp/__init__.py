"""The Chinese restaurant process and its Pitman-Yor generalisation.

After n customers at K tables, the next one joins a table of size s with probability
(s - discount) / (concentration + n), and opens a new one with probability
(concentration + K discount) / (concentration + n).
"""

from jbayes.crp.estimation import Estimate, estimate
from jbayes.crp.partitions import log_prob, seating_probabilities, table_growth, table_sizes
from jbayes.crp.sampling import sample, stick_breaking
from jbayes.crp.tables import expected_tables, num_tables_pmf

__all__ = [
    "Estimate",
    "estimate",
    "expected_tables",
    "log_prob",
    "num_tables_pmf",
    "sample",
    "seating_probabilities",
    "stick_breaking",
    "table_growth",
    "table_sizes",
]
