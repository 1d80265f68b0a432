"""Turn the bytes of each file format into a sheet of cells."""
