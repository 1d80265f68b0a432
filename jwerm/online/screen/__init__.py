"""The screen for outliers and missing-value codes."""
