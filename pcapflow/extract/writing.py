"""Write the packets of one context."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np

from pcapflow.capture.files import File
from pcapflow.capture.segments import SYN, Segments, read_segments
from pcapflow.columns.wire import mix
from pcapflow.extract import pcapng
from pcapflow.extract.context import Context, Flow
from pcapflow.extract.pulsar import PulsarCleaner
from pcapflow.extract.streams import CleanStreams
from pcapflow.model.finding import Finding
from pcapflow.model.secrets import OWNER_ONLY
from pcapflow.model.text import printable
from pcapflow.pipeline.tables import Tables
from pcapflow.tcp.duplicates import Duplicates


def write(path: Path, t: Tables, finding: Finding, context: Context, cleaner: PulsarCleaner | None) -> None:
    """With no cleaner, payloads are copied as they are."""
    comments, flows = _comments(t, finding), dict[int, Flow]()
    state = (
        "Payloads, keys and credentials are overwritten." if cleaner else "It holds secrets: nothing is overwritten."
    )
    path.touch(OWNER_ONLY)
    with tempfile.TemporaryFile(dir=path.parent) as store, path.open("wb") as out:
        clean = cleaner and CleanStreams(store, cleaner, context.start_ns)
        if clean:
            for segments in _chosen(t, context, flows):
                clean.feed(segments, t.start_ns)
            clean.finish(context.end_ns)
        out.write(pcapng.opening(printable(f"{finding.id}: {finding.title} {state}")))
        for s in _chosen(t, context, flows):
            keys = mix(s.source, s.target)
            for row in np.flatnonzero(s.time_ns >= context.start_ns).tolist():
                at, size = s.payload.item(row), s.captured.item(row)
                if clean and size:
                    # The data of a SYN starts one number later.
                    seq = s.seq.item(row) + bool(s.flags.item(row) & SYN)
                    payload = clean.read(flows[keys.item(row)], seq, size)
                else:
                    payload = s.wire.data[at : at + size]
                out.write(pcapng.packet(s, row, payload, comments.get(s.serial.item(row), "")))


def _chosen(t: Tables, context: Context, flows: dict[int, Flow]) -> Iterator[Segments]:
    """The context's connections from the start of the capture, with each packet once. Fills in `flows`."""
    duplicates = Duplicates()
    for s in read_segments([File(file.name, file.path) for file in t.files], []):
        if s.time_ns.min() > context.end_ns:
            return
        keys, rows, inverse = np.unique(mix(s.source, s.target), return_index=True, return_inverse=True)
        for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
            if key not in flows:
                flows[key] = s.endpoints(row)
        wanted = np.array([flows[key] in context.flows for key in keys.tolist()])
        own = s.take(wanted[inverse] & (s.time_ns <= context.end_ns))
        if len(own) and not (copy := duplicates.find(own, mix(own.source, own.target))[0]).all():
            yield own.take(~copy)


def _comments(t: Tables, finding: Finding) -> dict[int, str]:
    firsts = {file.name: file.first_serial for file in t.files}
    notes: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for item in finding.evidence:
        notes[item.file, item.packet].append(item.note)
    return {
        firsts[file] + packet: printable(f"{finding.rule}: {' '.join(own)} (Packet {packet} of {PurePath(file).name}.)")
        for (file, packet), own in notes.items()
    }
