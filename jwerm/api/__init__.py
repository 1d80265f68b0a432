"""The entry points and their results."""
