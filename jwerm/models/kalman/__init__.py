"""Kalman filters, whose level and slopes wander."""
