"""Studies: policies against markets, many runs at once."""
