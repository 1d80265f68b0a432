"""A backtest carried on, row by row: the forecaster, its ledger of rows, and its saved file."""
