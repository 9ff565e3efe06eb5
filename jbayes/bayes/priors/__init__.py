"""Laws on parameters. Each knows its own conjugate update."""
