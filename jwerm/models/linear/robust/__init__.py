"""White, Newey-West and clustered standard errors of rolling least squares."""
