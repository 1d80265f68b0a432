"""The linear model, under the squared loss and under other convex losses."""
