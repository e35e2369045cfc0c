"""Pulsar frames."""

import struct

import google_crc32c

from pcapflow.protocols.pulsar import pulsar_pb2 as pb


def command(name, rest=b"", /, **fields):
    """Any frame. `rest` follows the command."""
    number = pb.BaseCommand.Type.Value(name)
    body = pb.BaseCommand.DESCRIPTOR.fields_by_number[number].name
    data = pb.BaseCommand(type=number, **{body: fields}).SerializePartialToString()
    return struct.pack(">II", 4 + len(data) + len(rest), len(data)) + data + rest


def entry(payload=b"canary-payload", sequence_id=0, producer_name="shop", publish_time=1_800_000_000_000, **fields):
    """Checksum, metadata and payload."""
    fields |= {"producer_name": producer_name, "sequence_id": sequence_id, "publish_time": publish_time}
    metadata = pb.MessageMetadata(**fields).SerializeToString()
    covered = struct.pack(">I", len(metadata)) + metadata + payload
    return struct.pack(">HI", 0x0E01, google_crc32c.value(covered)) + covered


def batch_payload(keys, payload=b"canary-payload", **fields):
    """One member for each key, which may be None."""
    members = (
        pb.SingleMessageMetadata(partition_key=key, payload_size=len(payload), **fields).SerializeToString()
        for key in keys
    )
    return b"".join(struct.pack(">I", len(member)) + member + payload for member in members)


def batch(keys, **fields):
    return entry(batch_payload(keys), num_messages_in_batch=len(keys), partition_key=keys[0], **fields)


def send(sequence_id, stored=None, producer_id=0, **fields):
    stored = stored or entry(sequence_id=sequence_id)
    return command("SEND", stored, producer_id=producer_id, sequence_id=sequence_id, **fields)


def receipt(sequence_id, ledger, entry_id, producer_id=0, **fields):
    message_id = {"ledgerId": ledger % 2**64, "entryId": entry_id % 2**64}
    return command("SEND_RECEIPT", producer_id=producer_id, sequence_id=sequence_id, message_id=message_id, **fields)


def message(ledger, entry_id, stored=None, consumer_id=0, **fields):
    stored = stored or entry(sequence_id=entry_id)
    return command(
        "MESSAGE", stored, consumer_id=consumer_id, message_id={"ledgerId": ledger, "entryId": entry_id}, **fields
    )


def ack(ledger, *entry_ids, consumer_id=0, ack_type="Individual"):
    ids = [{"ledgerId": ledger, "entryId": entry_id} for entry_id in entry_ids]
    return command("ACK", consumer_id=consumer_id, ack_type=ack_type, message_id=ids)


def flow(permits, consumer_id=0):
    return command("FLOW", consumer_id=consumer_id, messagePermits=permits)


PING, PONG = command("PING"), command("PONG")


def connect(network, host, broker="10.1.0.10:6650", client="Pulsar-Java-v4.2.4", server="4.2.4", **options):
    """A TCP connection that has done Pulsar's handshake."""
    connection = network.connect(host, broker, **options)
    connection.exchange(
        command("CONNECT", client_version=client, protocol_version=21, auth_data=b"canary-token"),
        command("CONNECTED", server_version=f"Pulsar Server{server}", protocol_version=21),
    )
    return connection


def create_producer(connection, name="shop", topic="orders", producer_id=0):
    connection.exchange(
        command("PRODUCER", topic=topic, producer_id=producer_id, request_id=100 + producer_id, producer_name=name),
        command("PRODUCER_SUCCESS", request_id=100 + producer_id, producer_name=name),
    )


def subscribe(
    connection, name, kind="Shared", topic="orders", subscription="work", consumer_id=0, queue=1000, **fields
):
    fields |= {"topic": topic, "subscription": subscription, "subType": kind, "consumer_name": name}
    connection.exchange(
        command("SUBSCRIBE", consumer_id=consumer_id, request_id=200 + consumer_id, **fields),
        command("SUCCESS", request_id=200 + consumer_id),
    )
    if queue:
        connection.client.send(flow(queue, consumer_id))
