"""The results as Markdown."""

from statistics import median

from benchmarks.measure import Measure

_HEADINGS = {"head": "frames \\| head -1"}


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def heading(tools: list[str]) -> str:
    return (
        _row(["Shape", "File", *(_HEADINGS.get(tool, tool) for tool in tools)]) + "\n|---|" + "--:|" * (len(tools) + 1)
    )


def row(shape: str, size: int, runs: dict[str, list[Measure]]) -> str:
    """A cell has the median time, the speed as a multiple of tshark's, and the highest peak of memory."""
    seconds = {tool: median(run.seconds for run in measured) for tool, measured in runs.items() if measured}

    def cell(tool: str) -> str:
        if tool not in seconds:
            return "-"
        compared = "tshark" in seconds and tool not in ("tshark", "head")
        ratio = f" ({seconds['tshark'] / seconds[tool]:.1f}x)" if compared else ""
        return f"{seconds[tool]:.2f} s{ratio}, {max(run.megabytes for run in runs[tool]):,.0f} MB"

    return _row([shape, f"{size / 2**20:,.0f} MB", *map(cell, runs)])
