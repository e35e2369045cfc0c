import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import pcapflow
from pcapflow.anonymize import texts
from pcapflow.anonymize.mapping import Mapping
from pcapflow.anonymize.tables import OUR_WORDS
from pcapflow.model.selection import whole_topic
from pcapflow.report.verdict.as_html import render_html
from pcapflow.report.verdict.as_json import render_json
from pcapflow.report.verdict.as_markdown import render_markdown
from pcapflow.report.verdict.as_text import render_text
from tests.support import pulsar
from tests.support.network import Network

CAPTURES = Path(__file__).parents[2] / "captures"
FILES = sorted(path.name for path in CAPTURES.glob("*.pcap*"))
ZONES = ["canary-east=10.1.0.0/16", "canary-west=10.0.0.0/8"]
NAMES = ("topic", "name", "origin", "subscription", "cluster")


def verdicts(report):
    rules = {finding.id: finding.rule for finding in report.findings}
    found = Counter(
        (f.rule, f.severity, f.confidence, rules.get(f.caused_by), str(f.metrics), len(f.subjects), f.wireshark_filter)
        for f in report.findings
    )
    return found, report.checked, [(gap.rule, gap.blind) for gap in report.not_checked]


def tables(t):
    return {name: table for name, table in vars(t).items() if isinstance(table, pd.DataFrame)}


def marked(t):
    """Names such as `work` are also words of the report's own, so each gets a mark that is not."""

    def mark(text):
        return re.sub(r"(?<=/)(?=[a-z])|^(?!persistent:|non-persistent:|pulsar\.repl|$)", "canary", text)

    changed = {
        name: table.assign(**{c: table[c].cat.rename_categories(mark) for c in NAMES if c in table})
        for name, table in tables(t).items()
    }
    return replace(t, **changed, derived={})


def originals(t):
    for table in tables(t).values():
        for column in table.select_dtypes("category").columns.difference([*OUR_WORDS, "version", "proxy_version"]):
            yield from (whole_topic(text) for text in table[column].cat.categories)
        if "key_hash" in table:
            yield from (f"{key:08x}" for key in table["key_hash"].dropna().unique())


@pytest.mark.parametrize(
    "names", [*([name] for name in FILES), [name for name in FILES if "bad-paths" in name]], ids=str
)
def test_verdicts_are_the_same_and_nothing_from_the_tables_is_printed(names):
    capture = pcapflow.load([CAPTURES / name for name in names], keylog=CAPTURES / "healthy-tls.keylog")
    capture.points = [marked(t) for t in capture.points]
    options = {"zones": ZONES, "firewall_timeout_s": 600}
    hidden = pcapflow.diagnose(capture, mapping=Mapping(), traffic=True, **options)
    assert verdicts(hidden) == verdicts(pcapflow.diagnose(capture, **options))

    # Drawing is slow, and a page is made from the same report as the JSON.
    renders = [render_text, render_json, render_markdown, *[render_html] * (names == ["hot-key.pcap.zst"])]
    printed = "\n".join(render(hidden) for render in renders)
    secret = {text for t in capture.points for text in originals(t) if text and "127.0.0.1" not in text}
    assert [text for text in {"canary", *secret} if text in printed] == []


@pytest.mark.parametrize(
    ("convert", "original", "expected"),
    [
        (
            texts.topic,
            "non-persistent://a/b/c-partition-12",
            "non-persistent://anon-tenant-1/anon-namespace-1/anon-topic-1-partition-12",
        ),
        (texts.topic, "persistent://pulsar/b/__change_events", "persistent://pulsar/anon-namespace-1/__change_events"),
        (texts.topic, "orders-billing-DLQ", "anon-topic-1-DLQ"),
        (texts.topic, "__ours\n", "__anon-topic-1"),
        (texts.url, "pulsar+ssl://broker-0.acme.example:6651/", "pulsar+ssl://anon-host-1:6651/"),
        (texts.url, "pulsar://[fd00::7]:6650", "pulsar://[2001:db8::1]:6650"),
        (texts.url, "acme://me:secret@10.0.0.1:1/path", "anon-host-1"),
        (texts.url, "pulsar://localhost:6650", "pulsar://localhost:6650"),
        (texts.client_name, "pulsar.repl.east-->west", "pulsar.repl.anon-cluster-1-->anon-cluster-2"),
        (texts.version, "Pulsar-Java-v4.2.4-acme-billing", "Pulsar-Java-v4.2.4-anon-build-1"),
        (texts.version, "Pulsar Server4.2.4", "Pulsar Server4.2.4"),
        (texts.version, "acme 1.0", "anon-build-1"),
        (texts.reason, "Topic acme is Fenced by 10.0.0.1", '(text withheld, but for "fenced")'),
    ],
)
def test_only_what_rules_need_is_kept(convert, original, expected):
    assert convert(Mapping(), original) == expected


def test_a_stand_in_is_never_an_address_of_the_capture():
    network = Network()
    pulsar.connect(network, "192.0.2.2", broker="192.0.2.1:6650")
    report = pcapflow.diagnose(network.load(), mapping=Mapping())
    assert report.host_names == {"192.0.2.3": "anon-broker-1", "192.0.2.4": "anon-client-1"}


def test_addresses_do_not_run_out():
    mapping = Mapping()
    assert len({mapping.address(f"10.0.{n >> 8}.{n & 255}") for n in range(2000)}) == 2000


def test_the_warning_of_a_missing_file_names_a_stand_in(tmp_path):
    network, files = Network(), []
    connection = pulsar.connect(network, "10.1.0.100")
    for number in (1, 3):
        network.wait(100)
        network.start_capture()
        pulsar.create_producer(connection, producer_id=number)
        files.append(tmp_path / f"canary.pcap{number}")
        files[-1].write_bytes(network.file())
    printed = render_json(pcapflow.diagnose(files, mapping=Mapping()))
    assert "since the end of anon-file-1." in printed
    assert "canary" not in printed
