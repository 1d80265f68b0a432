"""The forecasts that are mixed: smoothers of an adjusted series, direct fits and naive ones."""
