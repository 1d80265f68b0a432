"""Forecasts many steps ahead, from every origin of every series of a panel."""
