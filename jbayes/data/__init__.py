"""From what users hold (arrays, lists, data frames, sequences) to what models work on."""
