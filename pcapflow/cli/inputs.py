"""The arguments that say what to read. Commands get them as one `inputs`."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pcapflow.cli.console import progress, warn
from pcapflow.cli.options import Options, Time, gathered, keylog_option
from pcapflow.model.errors import InputError
from pcapflow.model.moments import Moment
from pcapflow.model.selection import Wanted
from pcapflow.model.text import system_text
from pcapflow.names.hosts import read_hosts

if TYPE_CHECKING:
    from pcapflow.api import Capture
    from pcapflow.model.frame import Frame
    from pcapflow.pipeline.blocks import Pipeline
    from pcapflow.pipeline.named import GivenNames

# Smaller files are read before a bar could be noticed.
_PROGRESS_FROM_BYTES = 8 << 20

_OPTIONS = {
    "keylog": keylog_option,
    "since": click.option(
        "--since",
        type=Time(),
        help="From 13:19:15 (UTC), an ISO or epoch time, +90s (from the start) or -5m (from the end).",
    ),
    "until": click.option("--until", type=Time(), help="Up to this time."),
    "topic": click.option(
        "--topic",
        "topics",
        type=system_text,
        multiple=True,
        metavar="TOPIC",
        help="Only this topic: short, full or a glob. Repeatable.",
    ),
    "host": click.option(
        "--host",
        "hosts",
        multiple=True,
        metavar="HOST",
        help="Only this address, ADDRESS:PORT, CIDR or name. Repeatable.",
    ),
    "stats": click.option(
        "--stats",
        multiple=True,
        metavar="[TOPIC=]FILE",
        help="Name consumers and producers from `pulsar-admin topics stats` or `partitioned-stats`. Repeatable.",
    ),
    "hosts": click.option(
        "--hosts",
        "host_files",
        multiple=True,
        metavar="FILE",
        help="Name addresses from a hosts file or `kubectl get pods -o wide` or `-o json`. Repeatable.",
    ),
}


@dataclass(frozen=True)
class Inputs:
    files: tuple[str, ...]
    since: Moment | None = None
    until: Moment | None = None
    topics: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    stats: tuple[str, ...] = ()
    host_files: tuple[str, ...] = ()
    keylogs: tuple[str, ...] = ()
    decode_as: dict[int, str] | None = None  # from `frames -d`

    @functools.cached_property
    def wanted(self) -> Wanted:
        return Wanted(self.since, self.until, self.topics, self.hosts, read_hosts(self.host_files))

    @property
    def paths(self) -> list[str]:
        """Every file that may be read, which no output may replace."""
        stats = (path for typed in self.stats for path in (typed, typed.partition("=")[2]) if path)
        return [*self.files, *self.host_files, *self.keylogs, *stats]

    @property
    def piped(self) -> bool:
        """A pipe can be read only once."""
        return any(file == "-" or Path(file).is_fifo() for file in self.files)

    def typed(self) -> dict[str, Iterable[str]]:
        """The options' values, as they would be typed again."""
        return {
            "--since": [self.since.text] if self.since else [],
            "--until": [self.until.text] if self.until else [],
            "--topic": self.topics,
            "--host": self.hosts,
            "--stats": self.stats,
            "--hosts": self.host_files,
            "--keylog": self.keylogs,
        }

    def load(self, hashed: bool = False) -> "Capture":
        from pcapflow.names.stats import read_stats
        from pcapflow.pipeline.blocks import Reading
        from pcapflow.pipeline.collect import collect_points
        from pcapflow.tls.keylog import read_keylogs

        wanted, listed, keys = self.wanted, read_stats(self.stats), read_keylogs(self.keylogs)
        with _progress(self.files) as on_read:
            points = collect_points(self.files, Reading(on_read, keys=keys, hashed=hashed), _import_the_rest)
        from pcapflow.api import Capture
        from pcapflow.pipeline.load import as_tables
        from pcapflow.verdict.narrow import extent
        from pcapflow.verdict.overview import unnamed

        capture = Capture(list(map(as_tables, points))).showing(wanted, listed)
        warn(unnamed(capture.points, listed) if self.stats else ())
        warn(capture.warnings)
        if selection := capture.points[0].selection:
            warn(extent(capture.points).misses(selection))
        return capture

    def load_for_table(self) -> "Capture":
        """A table has no place to say that its counts are low, so that goes to standard error."""
        from pcapflow.verdict.overview import undercounts

        capture = self.load()
        warn(f"{t.name}: {line}" for t in capture.points for line in undercounts(t))
        return capture

    def given_names(self) -> "GivenNames":
        """For a command that prints as it reads. Matching the stats takes a reading of its own."""
        if not self.stats:
            return {}
        if self.piped:
            raise InputError("with --stats this command reads the capture twice, so it needs a file and not a pipe")
        points = Inputs(self.files, stats=self.stats, keylogs=self.keylogs).load().points
        return {file.name: t.given_names for t in points for file in t.files}

    def narrowed(self, frames: Iterable["Frame"], pipelines: list["Pipeline"]) -> Iterable["Frame"]:
        """Those of `described_frames(pipelines)` that are selected. Warns of a selection that can match nothing."""
        from pcapflow.pipeline.narrowed import narrowed_frames

        return narrowed_frames(frames, pipelines, self.wanted, warn)

    @contextmanager
    def pipelines(self) -> Iterator[list["Pipeline"]]:
        """One for each capture point, for commands that print as they read."""
        from pcapflow.capture.files import capture_points
        from pcapflow.pipeline.blocks import Pipeline, Reading
        from pcapflow.tls.keylog import read_keylogs

        keys = read_keylogs(self.keylogs)
        # On a terminal the lines are their own progress, and a bar would cut through them.
        with (
            capture_points(self.files, hurried=True) as points,
            nullcontext() if sys.stdout.isatty() else _progress(self.files) as on_read,
        ):
            yield [Pipeline(point, Reading(on_read, keys=keys, decode_as=self.decode_as or {})) for point in points]


def _import_the_rest() -> None:
    """pandas and the rules take a second, which a large file can spend being read."""
    importlib.import_module("pcapflow.api")
    importlib.import_module("pcapflow.rules.catalog").all_rules()


def reads_captures_without(*left_out: str) -> Options:
    """For a command to which some of the options make no sense."""
    files = click.argument("files", nargs=-1, required=True, metavar="FILE...")
    return gathered("inputs", Inputs, files, *(option for name, option in _OPTIONS.items() if name not in left_out))


reads_captures = reads_captures_without()


def _progress(files: tuple[str, ...]) -> AbstractContextManager[Callable[[int], object] | None]:
    sizes = [Path(file).stat().st_size if os.path.isfile(file) else None for file in files]  # noqa: PTH113
    total = None if None in sizes else sum(filter(None, sizes))
    is_short = total is not None and total < _PROGRESS_FROM_BYTES
    return nullcontext() if is_short else progress("Reading", total, of_bytes=True)
