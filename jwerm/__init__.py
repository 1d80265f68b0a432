"""jwerm."""
