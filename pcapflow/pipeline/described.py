"""Stream the frames of a capture, described."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator

from pcapflow.bookkeeper.describe import BookkeeperDescriber
from pcapflow.capture.records import file_of, start_of
from pcapflow.columns.frames import Frames
from pcapflow.model.frame import Frame, Place
from pcapflow.model.tls import hidden_by_tls
from pcapflow.model.words import count
from pcapflow.pipeline.blocks import Block, Pipeline
from pcapflow.pipeline.conversation import DESCRIBED
from pcapflow.pulsar.describe import PulsarDescriber


def described_frames(pipelines: Iterable[Pipeline], reveal: bool = False) -> Iterator[Frame]:
    """Those of all capture points, merged by time. Secrets are hidden, unless `reveal`."""
    return heapq.merge(
        *(Describer(pipeline, reveal).frames() for pipeline in pipelines), key=lambda frame: frame.place.time_ns
    )


class Describer:
    def __init__(self, pipeline: Pipeline, reveal: bool) -> None:
        self._pipeline = pipeline
        self._pulsar, self._bookkeeper = PulsarDescriber(reveal), BookkeeperDescriber(reveal)
        self._ends: dict[int, int] = {}  # by half: where its next frame starts, if none is missed
        self._silences: dict[int, deque[tuple[int, int]]] = {}  # by stream: those that no frame has told of yet

    def frames(self) -> Iterator[Frame]:
        for block in self._pipeline.blocks():
            yield from self.of_block(block)

    def of_block(self, block: Block) -> Iterator[Frame]:
        for stream, serial, idle_ns in block.delivery.silences:
            if (talk := self._pipeline.framer.conversations.get(stream)) and talk.dialect:
                self._silences.setdefault(stream, deque()).append((serial, idle_ns))
        each = (self._describe(name, frames) for name, frames in block.frames.items() if name in DESCRIBED)
        yield from heapq.merge(*each, key=lambda frame: frame.place.serial)

    def _describe(self, protocol: str, frames: Frames) -> Iterator[Frame]:
        places = self._places(frames)
        contents = (self._pulsar if protocol == "pulsar" else self._bookkeeper).describe(frames, places)
        columns = (frames.side, frames.offset, frames.size, frames.captured)
        for place, side, offset, size, captured in zip(places, *(c.tolist() for c in columns), strict=True):
            connection = self._pipeline.tracker.connections[place.stream]
            half = 2 * place.stream + side
            if self._ends.get(half, offset) != offset:
                self._pulsar.lose_count(place.stream)
            self._ends[half] = offset + size
            content = next(contents)
            content.fields["size"] = size
            if captured < size:
                content.fields["captured"] = captured
            if content.command in ("FLOW", "MESSAGE", "UNKNOWN") and "consumer_id" not in content.fields:
                self._pulsar.lose_count(place.stream)
            ended = self._silences.get(place.stream)
            while ended and ended[0][0] <= place.serial:
                content.fields["idle_s"] = ended.popleft()[1] / 1e9
            yield Frame(place, connection.ends[side], connection.ends[1 - side], protocol, content)

    def _places(self, frames: Frames) -> list[Place]:
        files = self._pipeline.facts
        start_ns = start_of(files)
        places = []
        for serial, time_ns, stream in zip(*(column.tolist() for column in frames.where().values()), strict=True):
            file = file_of(files, serial)
            places.append(Place(file.name, serial - file.first_serial, serial, time_ns, stream, start_ns))
        return places


def shortfalls(pipeline: Pipeline) -> Iterator[str]:
    """Why a capture point that has been read may have had more frames than were listed."""
    yield from (f"{file.name}: {warning}" for file in pipeline.facts for warning in file.warnings)
    yield from (f"{pipeline.facts[0].name}: {line}" for line in hidden_by_tls(pipeline.tls_states()))
    connections, talks = pipeline.tracker.connections, pipeline.framer.conversations
    # What lay past a limit has a warning of its own.
    missed = sum(c.missed_bytes for c in connections) - pipeline.tracker.log.abandoned.total()
    skipped = sum(talk.skipped_bytes for stream, talk in talks.items() if not pipeline.left_frames_out(stream))
    for number, noun, text in (
        (sum(c.cut_packets for c in connections), "packet", "the snap length cut {}, so frames are cut or missing"),
        (missed, "byte", "the capture missed {}, so frames are cut or missing"),
        (skipped, "byte", "{} between frames could not be decoded"),
    ):
        if number:
            yield f"{pipeline.facts[0].name}: {text.format(count(number, noun))}"
