"""Small captures, folded as if they were long."""

import tempfile
from pathlib import Path

from pcapflow import api
from pcapflow.model.folding import Folding
from pcapflow.pipeline.blocks import Reading

EAGER = Folding(from_rows=0, pause_packets=1)
# As a capture a thousand times past the limit would be.
HARD = Folding(from_rows=0, most_rows=100, pause_packets=1)


def folded(path, folding=EAGER):
    return api.read(path, Reading(folding=folding))


def folded_network(network, folding=EAGER):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "0.pcap").write_bytes(network.file())
        return folded(path, folding)
