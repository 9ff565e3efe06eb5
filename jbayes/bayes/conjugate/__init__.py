"""A prior together with a family: evidence and predictions."""
