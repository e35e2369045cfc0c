"""Write a file whole or not at all, and never over an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pcapflow.model.errors import InputError


@contextmanager
def replacing(path: Path, inputs: Iterable[str]) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` when the block ends without an error."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device, which must not be replaced.
        return
    if path.exists() and any(os.path.samestat(path.stat(), status) for status in _statuses(inputs)):
        raise InputError(f"{path} is an input, and will not be overwritten; name another output")
    target = path.resolve()
    try:
        folder = tempfile.TemporaryDirectory(prefix=".pcapflow-", dir=target.parent)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    with folder:
        draft = Path(folder.name, target.name)
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def _statuses(inputs: Iterable[str]) -> Iterator[os.stat_result]:
    for name in inputs:
        if name == "-":
            yield os.fstat(0)
        elif Path(name).exists():
            yield Path(name).stat()
