"""The search behind `jb.fit`: starts, split-and-remove moves, and samples of large data."""
