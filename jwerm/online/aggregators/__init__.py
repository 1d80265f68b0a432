"""From many experts to one forecast, with no look-ahead."""
