"""From the columns of a table to features: its calendar, categories, lags and calendar terms."""
