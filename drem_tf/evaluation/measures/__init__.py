"""One file for each measure. `measure` gives its sums over some requests, and `summarise` its figures."""
