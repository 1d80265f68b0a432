"""A forecast of many steps in words, as a plot, and as one HTML page."""
