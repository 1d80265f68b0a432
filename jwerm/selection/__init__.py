"""Choosing among schemes with no look-ahead, and saying how sure the result is."""
