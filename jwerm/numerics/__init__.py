"""Pure JAX: summaries that merge, solves and mixers. Nothing here knows of time or files."""
