"""Print a digest of what is read from each input of a corpus: `python -m fuzz.digests FOLDER`.

The lines must be the same with the engine compiled, and with PCAPFLOW_INTERPRETED=1.
"""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

from fuzz.targets import TARGETS


def digests(corpus: Path) -> Iterator[str]:
    for target, read in TARGETS.items():
        for path in sorted(corpus.glob(f"{target}/*")):
            yield f"{target}/{path.name} {hashlib.sha1(read(path.read_bytes()).encode()).hexdigest()}"


if __name__ == "__main__":
    print(*digests(Path(sys.argv[1])), sep="\n")
