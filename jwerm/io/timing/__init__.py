"""Read times from the cells of one column or several, and put the rows in their order."""
