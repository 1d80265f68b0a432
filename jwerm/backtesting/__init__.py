"""Runs over time, and their results."""
