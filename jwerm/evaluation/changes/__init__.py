"""Finds abrupt changes in a regression, in hindsight. `search` describes the method."""
