"""The bytes that one side of one connection sent."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

from pcapflow.model.errors import InputError, writing
from pcapflow.model.limits import BLOCK_BYTES
from pcapflow.model.tls import Tls
from pcapflow.pipeline.blocks import Pipeline

# Each of these may yet give way to plaintext.
_MAY_CHANGE = (Tls.NO_DATA, Tls.NO_HANDSHAKE, Tls.WRONG_KEY)


def sent_bytes(pipeline: Pipeline, stream: int, from_client: bool) -> Iterator[bytes]:
    """Plaintext where TLS can be decrypted, and else the bytes on the wire.

    They come as soon as it is clear which side is the client, and which of the two it will be. Until then all are put
    aside.
    """
    with writing("a temporary file"), ExitStack() as stack:
        aside = {
            (decrypted, 2 * stream + side): stack.enter_context(tempfile.SpooledTemporaryFile(BLOCK_BYTES))
            for decrypted in (False, True)
            for side in (0, 1)
        }

        def release(client: int) -> Iterator[bytes]:
            file = aside[pipeline.tls_state(stream) is Tls.DECRYPTED, 2 * stream + (client ^ (not from_client))]
            # Before a hello both are the same, so a late change from one to the other loses nothing.
            file.seek(0)
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")
            for other in aside.values():
                other.seek(0)
                other.truncate()

        for block in pipeline.blocks():
            for decrypted, pieces in ((False, block.wire), (True, block.delivery.pieces)):
                for piece in pieces:
                    if piece.half >> 1 == stream:
                        aside[decrypted, piece.half].write(piece.data)
            client = pipeline.known_client_side(stream)
            if client is not None and pipeline.tls_state(stream) not in _MAY_CHANGE:
                yield from release(client)
        check_stream(pipeline, stream)
        yield from release(pipeline.client_sides()[stream])


def check_stream(pipeline: Pipeline, stream: int) -> None:
    """Call it once all is read."""
    if stream >= (streams := len(pipeline.tracker.connections)):
        known = f"its streams are 0 to {streams - 1}" if streams else "it has no TCP"
        raise InputError(f"{pipeline.facts[0].name}: there is no stream {stream}; {known}")
