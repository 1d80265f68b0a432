"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable

import numpy as np


def print_header(title: str, label: str, columns: Iterable[str]) -> None:
    columns = list(columns)
    print(f"\n### {title}\n")
    print_row(label, columns)
    print(f"|---|{'--:|' * len(columns)}")


def print_row(name: str, cells: Iterable[str]) -> None:
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_ratios(
    title: str, columns: Iterable[str], rows: Iterable[tuple[str, list[float]]]
) -> None:
    """One row a run, then a summary of each column."""
    print_header(title, "Run", columns)
    table = []
    for name, ratios in rows:
        table.append(ratios)
        print_row(name, map(_ratio, ratios))
    if table:
        print_row("**geometric mean**", map(_ratio, np.exp(np.log(table).mean(axis=0))))
        print_row("**median**", map(_ratio, np.median(table, axis=0)))
        print_row("**worst**", map(_ratio, np.max(table, axis=0)))


def _ratio(value: float) -> str:
    return f"{value:.3f}" if value < 100 else f"{value:.3g}"
