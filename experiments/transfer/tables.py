"""The cells as Markdown."""

from collections.abc import Callable

from experiments.markdown import print_header, print_row
from experiments.transfer.measures import DEFAULT_ALONE, LAST, Cell
from jwerm.transfer.detectors import DETECTORS

# R² on the six journeys from the authors' own functions: RePro, ADWIN, AWPro; None if it diverged.
REFERENCE = {
    "detector alone": (0.374, 0.257, 0.334),
    "none": (0.379, None, 0.184),
    "p-thresh": (0.385, None, 0.342),
    "mi-thresh": (0.404, 0.396, 0.420),
    "cs-thresh": (0.397, 0.349, 0.399),
    "cs-clust": (0.386, 0.382, 0.362),
}


def report(cells: list[Cell]) -> None:
    if following := [cell for cell in cells if cell.part == "following"]:
        _beside_the_reference(following)
    runs = [cell for cell in cells if cell.part != "streams"]
    counts = [cell for cell in cells if cell.part == "streams"]
    for title, some in {"": runs, " against the number of streams": counts}.items():
        if some:
            _table(f"R²{title}", some, lambda cell: r2(cell.r2))
            costs = [cell for cell in some if cell.models_used and "random" not in cell.rule]
            _table(f"Models used, and metric calculations{title}", costs, _costs)


def r2(value: float) -> str:
    return f"{value:.3f}" if value > -10 else f"{value:.0e}"


def _costs(cell: Cell) -> str:
    return f"{cell.models_used:.1f}; {cell.calculations:,.0f}"


def _table(title: str, cells: list[Cell], shown: Callable[[Cell], str]) -> None:
    rules = list(dict.fromkeys(cell.rule for cell in cells))
    print_header(title, "Streams and detector", rules)
    for run in dict.fromkeys((cell.case, cell.detector) for cell in cells):
        row = {cell.rule: shown(cell) for cell in cells if (cell.case, cell.detector) == run}
        print_row(", ".join(run), (row.get(rule, "") for rule in rules))


def _beside_the_reference(cells: list[Cell]) -> None:
    print_header("Following distance: R², and that of the authors' code", "Rule", DETECTORS)
    found = {
        (cell.rule, cell.detector): cell for cell in cells if cell.rule not in (LAST, DEFAULT_ALONE)
    }
    for rule, references in REFERENCE.items():
        row = []
        for detector, reference in zip(DETECTORS, references, strict=True):
            cell = found[rule, detector]
            text = f"{r2(cell.r2)} ({'diverged' if reference is None else r2(reference)})"
            apart = reference is not None and abs(cell.r2 - reference) > 0.05
            row.append(f"**{text}**; {r2(cell.r2_in_range)} in range" if apart else text)
        print_row(rule, row)
