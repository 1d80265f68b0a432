"""Converts a saved forecaster of format version 1."""
