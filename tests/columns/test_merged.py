"""One parse of many messages gives what a parse of each would."""

from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given, settings
from hypothesis import strategies as st

from pcapflow.columns.merged import Merged
from pcapflow.columns.rows import NULL
from pcapflow.columns.tree import parse, signed
from pcapflow.pulsar.pulsar_pb2 import BaseCommand, MessageMetadata
from tests.support.slices import sliced

VALUES = {
    "producer_name": st.text(max_size=5),
    "sequence_id": st.integers(0, 2**63 - 1) | st.just(2**64 - 1),
    "ordering_key": st.binary(max_size=5),
    "uncompressed_size": st.integers(0, 2**32 - 1),
    "num_messages_in_batch": st.integers(-(2**31), 2**31 - 1),
    "partition_key_b64_encoded": st.booleans(),
}
MERGED = Merged(MessageMetadata, *VALUES)
SOUND = st.fixed_dictionaries({}, optional=VALUES).map(lambda f: MessageMetadata(**f).SerializePartialToString())


@st.composite
def damaged(draw):
    data = draw(SOUND) + draw(SOUND)
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=2)) + data[at + draw(st.integers(0, 40)) :]


def plain_value(message, name):
    value = getattr(message, name)
    if isinstance(value, int):
        return signed(value) if message.HasField(name) else NULL
    return (value.encode() if isinstance(value, str) else value) if message.HasField(name) else None


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(SOUND | damaged(), max_size=8))
def test_merged_parsing_equals_plain_parsing(messages):
    columns, parsed = MERGED.parse(sliced(messages))
    for row, data in enumerate(messages):
        plain = parse(MessageMetadata, data)
        # Merged does not look inside fields it was not asked for, and reads a number given as bytes as packed.
        if plain is not None and not len(UnknownFieldSet(plain)):
            assert parsed[row]
            assert [columns[name][row] for name in VALUES] == [plain_value(plain, name) for name in VALUES]
        alone, parsed_alone = MERGED.parse(sliced([data]))
        assert parsed[row] == parsed_alone[0]
        assert [columns[name][row] for name in VALUES] == [alone[name][0] for name in VALUES]


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(SOUND)
def test_a_message_cut_short_fails_where_plain_parsing_does(data):
    pieces = [data[:end] for end in range(len(data) + 1)]
    assert MERGED.parse(sliced(pieces))[1].tolist() == [parse(MessageMetadata, piece) is not None for piece in pieces]


def test_a_value_too_wide_for_its_field_is_cut_down():
    data = bytes.fromhex("58 8380808010")
    assert (
        MERGED.parse(sliced([data]))[0]["num_messages_in_batch"][0]
        == parse(MessageMetadata, data).num_messages_in_batch
        == 3
    )


def test_nested_fields_stay_with_their_messages():
    receipts = ({"message_id": {"ledgerId": 4}}, {}, {"message_id": {"ledgerId": 6}})
    data = [BaseCommand(send_receipt=receipt).SerializePartialToString() for receipt in receipts]
    (column,) = Merged(BaseCommand, "send_receipt.message_id.ledgerId").parse(sliced(data))[0].values()
    assert column.tolist() == [4, NULL, 6]
