"""Models, and the sweeps that fit them under a grid of weights."""
