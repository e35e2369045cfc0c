import csv
import gzip
import io
import json

import pytest
from click.testing import CliRunner

from pcapflow.cli import main
from tests.support import bookkeeper, pulsar
from tests.support.capture_files import conversation
from tests.support.network import Network, pcap

TABLES = {
    "connections": {"stream", "client", "server", "protocol", "packets", "max_idle_s"},
    "consumers": {
        "consumer_name",
        "topic",
        "subscription",
        "subscription_type",
        "entries",
        "messages",
        "available_permits",
    },
    "producers": {"producer_name", "topic", "entries", "messages", "receipts"},
    "bookies": {"bookie", "adds", "reads", "unanswered", "add_p50_ms", "add_p99_ms"},
}
HOSTILE = '=cmd|"x",;\x1b]0;title\x07\r\n\x9b2J\u202e'


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False, color=True)


@pytest.fixture(scope="module")
def hostile():
    network = Network()
    client = pulsar.connect(network, "10.1.0.100", client=HOSTILE)
    pulsar.create_producer(client, HOSTILE, HOSTILE)
    pulsar.subscribe(client, HOSTILE, topic=HOSTILE, subscription=HOSTILE)
    stored = pulsar.entry(partition_key="canary-key", properties=[{"key": "a", "value": "canary-value"}])
    client.exchange(pulsar.send(0, stored), pulsar.receipt(0, 7, 0) + pulsar.message(7, 0, stored))
    network.connect("10.1.0.10", "10.1.0.21:3181").exchange(bookkeeper.add(7, 0), bookkeeper.added(7, 0))
    return network.file()


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_has_an_example(command):
    assert "  pcapflow " + command in run(*command.split(), "--help").stdout.partition("Example")[2].replace("|", " ")


@pytest.mark.parametrize("command", TABLES)
def test_json_and_csv_have_the_columns_of_the_contract(command, hostile):
    rows = json.loads(run(command, "-", "--format", "json", stdin=hostile).stdout)
    header, *lines = csv.reader(io.StringIO(run(command, "-", "--format", "csv", stdin=hostile).stdout))
    assert TABLES[command] <= set(header)
    assert [list(row) for row in rows] == [header] * len(lines)
    assert {len(line) for line in lines} == {len(header)}
    assert not [cell for line in lines for cell in line if cell.startswith("=")]


@pytest.mark.parametrize("command", TABLES)
def test_a_capture_with_no_packets_gives_empty_tables(command):
    assert json.loads(run(command, "-", "--format", "json", stdin=pcap([])).stdout) == []
    assert len(run(command, "-", "--format", "csv", stdin=pcap([])).stdout.splitlines()) == 1
    assert run(command, "-", stdin=pcap([])).stdout.startswith("No ")


@pytest.mark.parametrize("style", ["text", "json", "csv"])
@pytest.mark.parametrize("command", ["summary", *TABLES])
def test_no_control_character_or_secret_is_printed(command, style, hostile):
    result = run(command, "-", "--format", style, stdin=hostile)
    text = result.output.replace("\x1b[1m", "").replace("\x1b[0m", "")
    assert result.exit_code == 0
    assert text.replace("\n", "").isprintable()
    assert "canary" not in text


def test_json_keeps_a_name_as_it_was(hostile):
    assert json.loads(run("producers", "-", "--format", "json", stdin=hostile).stdout)[0]["producer_name"] == HOSTILE


def test_compressed_standard_input_that_is_cut_short_is_analysed_with_a_warning():
    result = run("summary", "-", "--format", "json", stdin=gzip.compress(pcap(conversation()))[:-4])
    assert (result.exit_code, json.loads(result.stdout)["packets"]) == (0, len(conversation()))
    assert "standard input: the file is cut short" in result.stderr


@pytest.mark.parametrize("company", [False, True], ids=["alone", "in a set"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: path.write_text("12:00:00.1 IP 10.1.0.1.1 > 10.1.0.2.2: Flags [S]\n"), "is text"),
        (lambda path: path.write_bytes(b"PK\3\4" + bytes(99)), "zip archive"),
        (lambda path: path.write_bytes(bytes(range(256))), "not a pcap"),
        (lambda path: path.write_bytes(pcap([]) + b"\xff" * 99), "claims to be 4,294,967,295 bytes"),
        (lambda path: path.write_bytes(b"\x1f\x8b" + bytes(99)), "decompressed"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, make, cause, company):
    make(tmp_path / "bad")
    (tmp_path / "good").write_bytes(pcap(conversation()))
    result = run("summary", *[tmp_path / "bad", tmp_path / "good"][: 1 + company])
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith(f"pcapflow: {tmp_path / 'bad'}: ")
    assert cause in result.stderr


def test_a_file_that_may_not_be_read(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    # File modes do not stop root, who runs many test machines.
    monkeypatch.setattr("pathlib.Path.open", refuse)
    result = run("summary", "secret.pcap")
    assert (result.exit_code, result.stderr) == (2, "pcapflow: secret.pcap: Permission denied\n")


@pytest.mark.parametrize("command", ["summary", "analyze", *TABLES])
def test_empty_input_cannot_be_analysed(command):
    result = run(command, "-", stdin=b"")
    assert (result.exit_code, result.stderr) == (2, "pcapflow: standard input: the file is empty\n")


def test_a_file_that_ends_before_its_first_packet_cannot_be_analysed():
    result = run("summary", "-", stdin=pcap(conversation())[:50])
    assert (result.exit_code, result.stderr) == (2, "pcapflow: standard input: the file ends before its first packet\n")


@pytest.mark.parametrize("value", ["20", "0s", "-5m", "soon"])
def test_a_duration_needs_a_unit(value):
    result = run("analyze", "-", "--firewall-timeout", value)
    assert result.exit_code == 2
    assert "such as 20m" in result.stderr


@pytest.mark.parametrize("handshake", [True, False])
def test_follow_writes_each_sides_bytes_once(handshake):
    network = Network()
    network.connect("10.1.0.100", "10.1.0.10:80").client.send(b"other")
    talk = network.connect("10.1.0.100", "10.1.0.10:80", handshake=handshake)
    talk.server.send(b"hello\r\n\xff")
    talk.client.send(b"one", lost=True)
    talk.client.repeat(lost=False)
    talk.client.send(b"two")
    sent = [run("follow", "-", "--stream", 1, "--raw", side, stdin=network.file()) for side in ("client", "server")]
    assert [result.stdout_bytes for result in sent] == [b"onetwo", b"hello\r\n\xff"]


def test_follow_warns_of_a_hole():
    packets = conversation()
    result = run("follow", "-", "--stream", 0, "--raw", "client", stdin=pcap(packets[:11] + packets[12:]))
    assert f"lacks {len(packets[11][1]) - 54} bytes" in result.stderr


def test_follow_names_the_streams_that_there_are(hostile):
    result = run("follow", "-", "--stream", 9, "--raw", "client", stdin=hostile)
    assert result.exit_code == 2
    assert "no stream 9; its streams are 0 to 1" in result.stderr
