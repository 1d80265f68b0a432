"""Models of a target that names one of many classes."""
