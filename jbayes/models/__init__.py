"""Mixtures and hidden Markov models: each supplies a start, an E-step and an M-step."""
