"""What each chart of a backtest draws, and what its caption says."""
