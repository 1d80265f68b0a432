"""The forecasts that need no model."""
