"""Laws for the hidden labels. With a family, each makes a model."""
