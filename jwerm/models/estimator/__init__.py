"""The user's own estimator. Worker processes import this package, so it must not import JAX."""
