"""From the cells of one column or several to times in order."""
