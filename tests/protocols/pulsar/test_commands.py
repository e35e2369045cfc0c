"""Every command of the schema, with every field set."""

import json
import struct

import pytest

from pcapflow.protocols.pulsar import pulsar_pb2 as pb
from pcapflow.protocols.pulsar.commands import ANSWERS, BODIES, NAMES, WITH_ENTRY, sent_by_client
from tests.support import pulsar
from tests.support.frames import contents, lines
from tests.support.network import Network

# Written out again, so that dropping a name from the product's table fails here.
SECRET = {
    *("auth_data", "original_auth_data", "original_principal", "address", "metadata", "properties"),
    *("subscription_properties", "property_filters", "name", "schema_data", "consumer_instance_id"),
}


def filled(descriptor, secret=False, depth=0):
    """The fields to send, and what they should be described as."""
    sent, shown = {}, {}
    for field in descriptor.fields:
        hidden = secret or field.name in SECRET
        if field.message_type:
            if depth > 2 and not field.is_required:
                continue
            value, seen = filled(field.message_type, hidden, depth + 1)
        elif field.enum_type:
            value = seen = field.enum_type.values[-1].name
        elif field.type == field.TYPE_STRING:
            value = seen = "canary" if hidden else f"a-{field.name}"
        elif field.type == field.TYPE_BYTES:
            value, seen = (b"canary", None) if hidden else (b"\x01\xff", "01ff")
        elif field.type == field.TYPE_UINT64:
            value, seen = 2**64 - 1, -1
        else:
            value = seen = True if field.type == field.TYPE_BOOL else field.number
        sent[field.name] = [value] if field.is_repeated else value
        if not hidden:
            shown[field.name] = [seen] if field.is_repeated else seen
    return sent, shown


def public(value):
    if isinstance(value, dict):
        return {name: public(inner) for name, inner in value.items() if name not in SECRET}
    return [public(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("number", NAMES, ids=NAMES.get)
def test_a_command_comes_back_as_it_was_sent_less_its_secrets(number):
    sent, shown = filled(pb.BaseCommand.DESCRIPTOR.fields_by_name[BODIES[number]].message_type)
    network = Network()
    connection = network.connect("10.1.0.100", "10.1.0.10:7777")
    side = connection.server if sent_by_client(number) is False else connection.client
    side.send(pulsar.command(NAMES[number], pulsar.entry() if number in WITH_ENTRY else b"", **sent))

    (content,) = contents(network)
    wire = content.wire()
    everything = json.dumps([content.fields, wire, lines(network)])
    assert content.command == NAMES[number]
    assert {name: value for name, value in public(wire).items() if name not in ("message_metadata", "payload")} == shown
    assert "canary" not in everything
    assert b"canary".hex() not in everything
    t = network.tables()
    assert t.frame_counts["pulsar"] == {NAMES[number]: 1}
    assert t.flaws.empty


@pytest.mark.parametrize("name", ANSWERS)
def test_every_kind_of_reply_names_its_request(name):
    network = Network()
    connection = network.connect("10.1.0.100", "10.1.0.10:6650")
    bodies = (pb.BaseCommand.DESCRIPTOR.fields_by_number[pb.BaseCommand.Type.Value(n)] for n in (name, ANSWERS[name]))
    request, reply = (filled(body.message_type)[0] for body in bodies)
    connection.exchange(pulsar.command(name, **request), pulsar.command(ANSWERS[name], **reply), after=0.005)
    assert lines(network)[1].endswith("5.4 ms after 4")


def raw(command):
    return struct.pack(">II", len(command) + 4, len(command)) + command


def test_unknown_fields_and_commands_are_counted_and_never_shown():
    network = Network()
    connection = pulsar.connect(network, "10.1.0.100")
    connection.client.send(raw(b"\x08\x12\x92\x01\x09\xa2\x06\x06canary"), raw(b"\x08\x63\x9a\x06\x08\x0a\x06canary"))
    assert [(c.command, c.wire()) for c in contents(network)[2:]] == [("PING", {}), ("UNKNOWN_99", {})]
    assert network.tables().flaws.empty


@pytest.mark.parametrize(("body_size", "counts"), [(b"\x02", {"UNKNOWN_99": 1, "PING": 1}), (b"\x01", {"PING": 1})])
def test_an_unknown_command_that_opens_a_late_capture_counts_if_its_sizes_agree(body_size, counts):
    network = Network()
    connection = network.connect("10.1.0.100", "10.1.0.10:7777", handshake=False)
    connection.client.send(raw(b"\x08\x63\x9a\x06" + body_size + b"\x08\x01"), pulsar.PING)
    assert network.tables().frame_counts["pulsar"] == counts


def test_a_newer_enum_value_deep_in_a_command_is_no_flaw():
    network = Network()
    schema = {"name": "s", "schema_data": b"", "type": "Avro"}
    frame = pulsar.command("PRODUCER", topic="orders", producer_id=0, request_id=1, schema=schema)
    pulsar.connect(network, "10.1.0.100").client.send(frame[:-1] + b"\x63")
    t = network.tables()
    assert t.flaws.empty
    assert t.commands["topic"].iloc[-1] == "persistent://public/default/orders"


def test_a_missing_field_is_a_flaw():
    network = Network()
    pulsar.connect(network, "10.1.0.100").client.send(
        pulsar.command("FLOW", consumer_id=1), pulsar.command("ACK", consumer_id=1, ack_type=0, message_id=[{}])
    )
    assert list(network.tables().flaws["kind"]) == ["MISSING_FIELD"] * 2
    assert lines(network)[2] == "FLOW MALFORMED"
    assert "MALFORMED" in lines(network)[3]
