"""Priors, conjugate updates and infinite mixtures, behind `jb.priors`, `jb.conjugate`, `jb.dp`."""
