"""Read tables from files, and write forecasts to files.

PyArrow is imported on first use. pandas and JAX are never imported.
"""

from jwerm.io.read import read_table
from jwerm.io.table import Table
from jwerm.io.write import (
    check_output,
    check_outputs,
    write_forecasts,
    write_steps,
    write_streams,
    write_totals,
)

__all__ = [
    "Table",
    "check_output",
    "check_outputs",
    "read_table",
    "write_forecasts",
    "write_steps",
    "write_streams",
    "write_totals",
]
