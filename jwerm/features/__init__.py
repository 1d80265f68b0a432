"""From the user's arrays and frames to checked columns of numbers."""
