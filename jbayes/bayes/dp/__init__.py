"""The sampler of an infinite mixture, and summaries of its draws."""
