"""A backtest of classes in words, in plots and as a page."""
