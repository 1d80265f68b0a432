"""The rows that a forecaster has had: which are new, which stay open, and their forecasts.

A `History` is a pipeline, its state and a log of rows. `updating` and `predicting` are what can be
done with one, and `FastPath` does both for a single ordinary row.
"""
