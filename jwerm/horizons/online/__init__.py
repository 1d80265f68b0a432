"""The loop over time, and what it learns from its own errors: the shares and the intervals."""
