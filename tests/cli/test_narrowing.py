import json

import pytest

from tests.support import bookkeeper, pulsar
from tests.support.cli import run
from tests.support.consumers import SEGMENTS
from tests.support.network import Network
from tests.support.recordings import FIREWALL


@pytest.fixture(scope="module")
def ask():
    """Every 10 s, each of two topics gets an entry. A worker acknowledges its entry 5 s later."""
    network = Network()
    shop, one, two = (pulsar.connect(network, f"10.1.0.{host}") for host in (100, 101, 102))
    bookie = network.connect("10.1.0.10", "10.1.0.21:3181")
    for producer, (topic, worker) in enumerate((("orders", one), ("mail", two))):
        pulsar.create_producer(shop, "shop", topic, producer)
        pulsar.subscribe(worker, f"{topic}-worker", topic=topic, queue=10)
    for n in range(4):
        network.wait(5)
        for producer, worker in enumerate((one, two)):
            shop.client.send(pulsar.send(n, producer_id=producer))
            bookie.exchange(bookkeeper.add(7 + producer, n), bookkeeper.added(7 + producer, n))
            shop.server.send(pulsar.receipt(n, 7 + producer, n, producer))
            worker.server.send(pulsar.message(7 + producer, n))
        network.wait(5)
        one.client.send(pulsar.ack(7, n))
    file = network.file()
    return lambda command, *options: run(command, "-", *options, stdin=file)


def rows(result, *columns):
    return [tuple(row[column] for column in columns) for row in json.loads(result.stdout)]


def test_counts_are_of_the_window_and_balances_as_of_its_end(ask):
    result = ask("consumers", "--since", "+12s", "--until", "+27s", "--format", "json")
    assert rows(result, "consumer_name", "messages", "available_permits", "unacked_messages") == [
        ("mail-worker", 2, 7, 3),
        ("orders-worker", 2, 7, 1),
    ]


@pytest.mark.parametrize(
    ("command", "options", "column", "expected"),
    [
        ("producers", "--topic mail --since -10s", "receipts", [1]),
        ("subscriptions", "--host 10.1.0.102", "consumer_name", ["mail-worker"]),
        ("bookies", "--topic mail", "adds", [4]),
        ("connections", "--topic mail", "stream", [0, 2, 3]),
        ("connections", "--host 10.1.0.21:3181", "stream", [3]),
        ("connections", "--sort -client --limit 2", "stream", [2, 1]),
    ],
)
def test_tables(ask, command, options, column, expected):
    assert rows(ask(command, *options.split(), "--format", "json"), column) == [(value,) for value in expected]


def test_summary_and_frames_agree(ask):
    options = ("--topic", "mail", "--since", "+12s", "--format", "json")
    counted = json.loads(ask("summary", *options).stdout)["frames"]
    listed = [json.loads(line)["command"] for line in ask("frames", *options).stdout.splitlines()]
    expected = dict.fromkeys(("SEND", "SEND_RECEIPT", "MESSAGE", "ADD_ENTRY", "ADD_ENTRY_RESPONSE"), 3)
    assert counted["pulsar"] | counted["bookkeeper"] == {name: listed.count(name) for name in listed} == expected


@pytest.mark.parametrize("command", ["connections", "consumers", "subscriptions", "producers", "bookies"])
def test_nothing_selected_is_said_with_what_there_is(ask, command):
    result = ask(command, "--topic", "mial")
    assert result.stdout == "Nothing here matches the selection (topic mial).\n"
    assert "the capture names persistent://public/default/mail and" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("connections --sort size", "The columns are stream, client"),
        ("connections --host broker-0", "--hosts FILE"),
        ("connections --since +9s --until +1s", "later than --until"),
        ("frames --since -5m", "counts from the capture's end"),
    ],
)
def test_mistakes(ask, arguments, message):
    result = ask(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_terminal_gets_the_worst_rows_and_a_pipe_gets_all(ask, monkeypatch):
    monkeypatch.setattr("pcapflow.cli.printer._TERMINAL_ROWS", 1)
    assert "orders-worker" in ask("consumers").stdout
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda self: self.name == "<stdout>")
    shown = ask("consumers").stdout
    assert ("mail-worker" in shown, "orders-worker" in shown, "1 more row." in shown) == (True, False, True)


def test_names_stand_beside_addresses_and_scripts_keep_addresses(ask, tmp_path):
    (tmp_path / "hosts").write_text("10.1.0.21 bookie-1\n10.2.0.22 bookie-2\n")
    hosts = ("--hosts", tmp_path / "hosts")
    assert "10.1.0.21:3181 (bookie-1)" in ask("bookies", *hosts, "--host", "bookie-1").stdout
    assert rows(ask("bookies", *hosts, "--format", "json"), "bookie", "bookie_name") == [("10.1.0.21:3181", "bookie-1")]
    assert "(bookie-2)" in run("analyze", FIREWALL, *hosts, "--select", "fin-lost").stdout


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (("trace", "6:3"), "ADD_ENTRY_RESPONSE for 6:3 (10.2.0.22:3181, bookie-2), after"),
        (("sends", "--unconfirmed"), "Hosts: 10.2.0.22 (bookie-2)"),
        (("follow", "--stream", 38), "bookie-2\n Packet UTC"),
        (("export", "--table", "latency", "--format", "jsonl"), '"bookie_name": "bookie-2"'),
        (("latency", "--host", "bookie-2"), "Not measured in the selection (host bookie-2)"),
    ],
)
def test_hosts_are_named(tmp_path, command, shown):
    (tmp_path / "hosts").write_text("10.2.0.22 bookie-2\n")
    assert shown in run(command[0], FIREWALL, *command[1:], "--hosts", tmp_path / "hosts").stdout


@pytest.mark.parametrize(("topic", "adds", "updates"), [("orders", 3, 2), (SEGMENTS[1], 1, 0)])
def test_a_scalable_topic_has_the_ledgers_of_its_segments_and_the_news_of_them(topic, adds, updates):
    network = Network()
    shop, bookie = pulsar.connect(network, "10.1.0.100"), network.connect("10.1.0.10", "10.1.0.21:3181")
    for n, name in enumerate([*SEGMENTS, "mail"]):
        pulsar.create_producer(shop, f"shop-seg-{n}", name, n)
        shop.exchange(pulsar.send(0, producer_id=n), pulsar.receipt(0, 7 + n, 0, n))
        bookie.exchange(bookkeeper.add(7 + n, 1), bookkeeper.added(7 + n, 1))
    segment = {"segment_id": 0, "hash_start": 0, "hash_end": 0x5554, "segment_topic": SEGMENTS[0]}
    assignment = {"layout_epoch": 1, "segments": [segment]}
    shop.server.send(
        pulsar.command("SCALABLE_TOPIC_UPDATE", session_id=1, resolved_topic_name="topic://public/default/orders"),
        pulsar.command("SCALABLE_TOPIC_ASSIGNMENT_UPDATE", consumer_id=9, assignment=assignment),
    )
    frames = run("frames", "-", "--topic", topic, stdin=network.file()).stdout
    assert (frames.count("ADD_ENTRY "), frames.count("SCALABLE_TOPIC")) == (adds, updates)
    assert network.load().narrow(topic=topic).bookies["adds"].tolist() == [adds]
