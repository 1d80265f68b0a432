"""The families of experts that the default mixes with its grid of memories."""
