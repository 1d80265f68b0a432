"""The one pipeline, and the parts that it is built from."""
