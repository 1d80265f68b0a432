"""The user's rows: how they are read, revised, and laid out as a panel."""
