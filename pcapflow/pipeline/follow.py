"""The bytes that one side of one connection sent."""

import tempfile
from collections.abc import Iterator

from pcapflow.model.errors import InputError
from pcapflow.model.limits import BLOCK_BYTES
from pcapflow.pipeline.blocks import Pipeline


def sent_bytes(pipeline: Pipeline, stream: int, from_client: bool) -> Iterator[bytes]:
    """Bytes come as soon as it is clear which side is the client. Until then both sides' are put aside."""
    side = None
    with tempfile.SpooledTemporaryFile(BLOCK_BYTES) as zero, tempfile.SpooledTemporaryFile(BLOCK_BYTES) as one:
        aside = (zero, one)

        def release(side: int) -> Iterator[bytes]:
            aside[side].seek(0)
            yield from iter(lambda: aside[side].read(BLOCK_BYTES), b"")

        for block in pipeline.blocks():
            if side is None and (client := pipeline.known_client_side(stream)) is not None:
                side = client ^ (not from_client)
                yield from release(side)
            for piece in block.delivery.pieces:
                if side is None and piece.half >> 1 == stream:
                    aside[piece.half & 1].write(piece.data)
                elif side is not None and piece.half == 2 * stream + side:
                    yield piece.data
        check_stream(pipeline, stream)
        if side is None:
            yield from release(pipeline.client_sides()[stream] ^ (not from_client))


def check_stream(pipeline: Pipeline, stream: int) -> None:
    """Call it once all is read."""
    if stream >= (streams := len(pipeline.tracker.connections)):
        known = f"its streams are 0 to {streams - 1}" if streams else "it has no TCP"
        raise InputError(f"{pipeline.facts[0].name}: there is no stream {stream}; {known}")
