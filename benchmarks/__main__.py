"""`python -m benchmarks`."""

from pathlib import Path

import click

from benchmarks import table
from benchmarks.measure import FailedError, Measure
from benchmarks.shapes import SHAPES
from benchmarks.tools import TOOLS

_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
_shapes = click.option(
    "--shape", "shapes", multiple=True, default=list(SHAPES), type=click.Choice(SHAPES), help="Only these. Repeatable."
)


@click.group()
def main() -> None:
    """Build captures of production size, and time pcapflow on them beside other tools."""


@main.command()
@_folder
@_shapes
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0.001, 100), help="Multiplies the size of every shape, clients too."
)
@click.option(
    "--length", default=1.0, type=click.FloatRange(1, 1000), help="Multiplies its packets, with the same clients."
)
def build(folder: Path, shapes: tuple[str, ...], scale: float, length: float) -> None:
    """Write a capture of each shape into FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in shapes:
        path = folder / SHAPES[name].file_name
        packets, _ = SHAPES[name].build(path, scale, length)
        click.echo(f"{path}: {packets:,} packets")


@main.command()
@_folder
@_shapes
@click.option(
    "--tool", "tools", multiple=True, default=list(TOOLS), type=click.Choice(TOOLS), help="Only these. Repeatable."
)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True, help="Runs of each tool on each shape.")
@click.option("--load", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A real capture as `load`.")
def run(folder: Path, shapes: tuple[str, ...], tools: tuple[str, ...], rounds: int, load: Path | None) -> None:
    """Time the tools on the captures that `build` left in FOLDER, and print a Markdown table."""
    paths = {name: load if load and name == "load" else folder / SHAPES[name].file_name for name in shapes}
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        raise click.UsageError(f"Run `build` first. Missing: {', '.join(missing)}")
    click.echo(table.heading(list(dict.fromkeys(tools))))
    for name, path in paths.items():
        click.echo(table.row(name, path.stat().st_size, _alternate(path, tools, rounds)))


def _alternate(path: Path, tools: tuple[str, ...], rounds: int) -> dict[str, list[Measure]]:
    """Tools take turns, so that a slow minute of the machine falls on all of them."""
    # Or the first tool alone would pay for the disk.
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
    runs: dict[str, list[Measure]] = {tool: [] for tool in tools}
    able = [tool for tool in runs if TOOLS[tool].reads(path)]
    for _ in range(rounds):
        for tool in list(able):
            try:
                runs[tool].append(TOOLS[tool].measure(path))
            except FailedError as error:
                click.echo(error, err=True)
                runs[tool].clear()
                able.remove(tool)
    return runs


if __name__ == "__main__":
    main()
