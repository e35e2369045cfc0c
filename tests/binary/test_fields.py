from hypothesis import given, settings
from hypothesis import strategies as st

from pcapflow.binary.fields import Fields, field
from pcapflow.binary.numbers import NULL
from pcapflow.protocols.pulsar.pulsar_pb2 import MessageMetadata

METADATA = st.fixed_dictionaries(
    {},
    optional={
        "producer_name": st.text(max_size=200),
        "sequence_id": st.integers(0, 2**63 - 1),
        "num_messages_in_batch": st.integers(-(2**31), 2**31 - 1),
        "uncompressed_size": st.integers(0, 2**32 - 1),
    },
)


@settings(derandomize=True, max_examples=100)
@given(METADATA)
def test_fields_read_what_protobuf_wrote(values):
    data = b"before" + MessageMetadata(**values).SerializePartialToString()
    fields = Fields(MessageMetadata)
    assert fields.read(data + b"\xff", len(b"before"), len(data))
    for name in ("sequence_id", "num_messages_in_batch", "uncompressed_size"):
        assert fields.number(field(MessageMetadata, name)) == values.get(name, NULL)
    if "producer_name" in values:
        assert fields.content(field(MessageMetadata, "producer_name")).decode() == values["producer_name"]


def test_a_message_that_is_cut_inside_a_field_has_no_fields():
    data = MessageMetadata(producer_name="shop", sequence_id=2**40).SerializePartialToString()
    fields = Fields(MessageMetadata)
    assert [end for end in range(1, len(data)) if fields.read(data, 0, end)] == [len("shop") + 2]
    assert not fields.has(field(MessageMetadata, "producer_name"))
