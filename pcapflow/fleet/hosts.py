"""Find the hosts among folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pcapflow.model.errors import InputError


@dataclass(frozen=True)
class Host:
    name: str
    folder: str
    files: tuple[str, ...]


def in_order(name: str) -> tuple[list[str], str]:
    """A key that puts broker-2 before broker-10."""
    return [part.rjust(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def find_hosts(folders: Iterable[str], leave_out: Callable[[Path], bool] = lambda _: False) -> list[Host]:
    """Each folder that holds files, at any depth, is a host. Neither the order nor a repeat of `folders` matters."""
    found: dict[Path, list[Path]] = {}
    seen: set[str] = set()
    for top in sorted(map(Path, folders)):
        if not top.is_dir():
            cause = "is a file; give one folder a host, or use `pcapflow analyze`" if top.exists() else "does not exist"
            raise InputError(f"{top} {cause}")
        found |= _walk(top, seen, leave_out)
    whole = [Path(os.path.abspath(folder)) for folder in found]  # noqa: PTH100
    names = [folder.name for folder in whole]
    hosts = []
    for own, (folder, files) in zip(whole, found.items(), strict=True):
        # Folders of one name go by as much of their paths as differs.
        alike = [other.parent for other, name in zip(whole, names, strict=True) if name == own.name]
        hosts.append(Host(str(own.relative_to(os.path.commonpath(alike))), str(folder), tuple(map(str, files))))
    return sorted(hosts, key=lambda host: in_order(host.name))


def _walk(folder: Path, seen: set[str], leave_out: Callable[[Path], bool]) -> Iterator[tuple[Path, list[Path]]]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
        inner = [entry for entry in entries if entry.is_dir()]
    except OSError:
        entries, inner = [folder], []  # Opening it fails too, and the report then says why.
    files = [entry for entry in entries if entry not in inner and not leave_out(entry)]
    if files or not inner:
        yield folder, files
    for entry in inner:
        yield from _walk(entry, seen, leave_out)
