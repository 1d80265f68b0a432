"""Combines forecasts that were made elsewhere: a screen for wild values, and then the mixer."""
