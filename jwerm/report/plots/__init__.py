"""Figures from plain arrays. Nothing here uses pyplot or changes matplotlib's settings."""
