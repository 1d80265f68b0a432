"""The rows that a forecaster has had: which are new, which stay open, and what was said of them."""
