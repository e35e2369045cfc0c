"""Refuse too many connections before they have cost a minute and gigabytes."""

import numpy as np

from pcapflow.capture.files import File
from pcapflow.capture.segments import read_segments
from pcapflow.columns.wire import mix
from pcapflow.model.errors import InputError
from pcapflow.model.left_out import too_many_connections
from pcapflow.model.limits import MAX_CONNECTIONS

# Counting reads the files once more, so it waits until a capture has used this share of the limit.
_SUSPECT_SHARE = 0.1


class Census:
    def __init__(self, files: list[File]) -> None:
        self._files = files
        self._due = all(file.rereadable for file in files)

    def check(self, connections_so_far: int) -> None:
        """Pairs of endpoints are counted. Reused ports and pipes are left to TCP, which counts as it goes."""
        if not self._due or connections_so_far < _SUSPECT_SHARE * MAX_CONNECTIONS:
            return
        self._due = False
        pairs = []
        for s in read_segments(self._files, []):
            pairs.append(np.unique(mix(np.minimum(s.source, s.target), np.maximum(s.source, s.target))))
            if sum(map(len, pairs)) > 2 * MAX_CONNECTIONS:
                pairs = [np.unique(np.concatenate(pairs))]
                if len(pairs[0]) > MAX_CONNECTIONS:
                    break
        if len(np.unique(np.concatenate(pairs))) > MAX_CONNECTIONS:
            raise InputError(too_many_connections())
