"""One module per component of our own, or per function that a stock component calls."""
