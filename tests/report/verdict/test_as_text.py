from dataclasses import replace

import click

import pcapflow
from pcapflow.model.finding import NotChecked, Table
from pcapflow.report.verdict.as_text import render_text
from tests.support import pulsar
from tests.support.network import Network, load, pcap
from tests.support.recordings import CAPTURES, FIREWALL, recorded
from tests.support.wireshark import numbers


def text(report):
    return click.unstyle(render_text(report))


def test_the_readme_shows_the_real_output():
    output = text(recorded("firewall-idle"))
    assert output in (CAPTURES.parent / "README.md").read_text()
    assert len(output.splitlines()) <= 60
    assert max(map(len, output.splitlines())) <= 100


def test_wireshark_takes_each_filter_and_shows_the_evidence():
    for finding in recorded("firewall-idle").findings:
        shown = numbers(FIREWALL, finding.wireshark_filter, "frame.number")
        assert {(item.packet,) for item in finding.evidence} <= set(shown)


def test_a_cut_capture_is_no_all_clear():
    network = Network()
    pulsar.subscribe(pulsar.connect(network, "10.1.0.100"), "worker-1")
    assert text(network.diagnose()).startswith("NO FAULT SEEN.\n")
    output = text(network.diagnose(snap=70))
    assert "This is not an all-clear" in output
    assert "tcpdump -i any -s 0" in output


def test_a_hostile_topic_stays_one_line_of_text():
    network = Network()
    connection = pulsar.connect(network, "10.2.0.100", routers=1)
    pulsar.create_producer(connection, topic="a\x1b[2J\nCRITICAL\u202e")
    connection.client.send(pulsar.send(0), lost=True)
    connection.server.rst(ttl=64)
    output = text(network.diagnose(select="network"))
    assert "a\\x1b[2J\\nCRITICAL\\u202e" in output
    assert "\x1b" not in output


def test_hundreds_of_findings_are_counted_and_crowd_out_no_other_rule():
    report = recorded("firewall-idle")
    cause, effect = report.findings[:2]
    effects = [replace(effect, id=f"effect-{n}") for n in range(300)]
    others = [replace(cause, id=f"cause-{n}") for n in range(499)]
    lone = replace(cause, id="lone", rule="zero-window", title="The only one of its kind.")
    output = text(replace(report, findings=(cause, *effects, *others, lone)))
    assert output.startswith("501 separate faults")
    assert output.count("\nProof") == 12
    assert "CRITICAL  The only one of its kind." in output
    assert "And 288 more." in output
    assert "And 477 more." in output


def test_packets_that_could_not_be_used_are_no_all_clear():
    network = Network()
    pulsar.subscribe(pulsar.connect(network, "10.1.0.100"), "worker-1")
    unknown_link = pcap([(network.now_ns, bytes(60))], link_type=147)
    assert "This is not an all-clear" in text(pcapflow.diagnose(load(network.file() + unknown_link)))


def test_a_rule_that_two_points_could_not_check_is_named_once():
    gaps = tuple(NotChecked("it was cut", step, rule="hot-key") for step in ("Do this.", "Do that."))
    assert "Not checked (it was cut): hot-key." in text(replace(recorded("firewall-idle"), not_checked=gaps))


def test_one_next_capture_takes_the_ports_of_every_point():
    filters = ("'tcp port 6650'", "'tcp port 3181 or tcp port 6650'", "'tcp port 6651'")
    gaps = tuple(NotChecked("it was cut", f"Again.\n  tcpdump {ports}", rule="hot-key") for ports in filters)
    output = text(replace(recorded("firewall-idle"), not_checked=gaps))
    assert output.count("Next:") == 1
    assert "tcpdump 'tcp port 3181 or tcp port 6650 or tcp port 6651'\n" in output


def test_ipv6_addresses_stay_whole_and_within_100_columns():
    report, host = recorded("firewall-idle"), "fd12:3456:789a:1111:5054:ffff:fe00:1010"
    path, producer = f"{host} > [{host}]:6650", f"producer [{host}]:48746#1"
    table = Table(report.findings[0].table.header, ((path, "1", "1 of 2", "15 s", "30 s"),))
    finding = replace(
        report.findings[0], table=table, harm=f"Lost.\n  {producer}  3 messages, 62 s until the capture ended"
    )
    output = text(replace(report, findings=(finding,)))
    assert max(map(len, output.splitlines())) <= 100
    assert {path, producer} <= {line.strip() for line in output.splitlines()}


def test_of_several_files_the_proof_names_its_own_once():
    report = recorded("firewall-idle")
    other = replace(report.captures[0], files=("bookie.pcap",))
    output = text(replace(report, captures=(*report.captures, other)))
    assert "Proof  Packet  UTC\n       In firewall-idle.pcap:\n         3788  13:17:15.468" in output
    assert "(packet 4153 of firewall-idle.pcap)" in " ".join(output.split())


def test_two_faults_of_one_rule_may_be_one():
    report = recorded("firewall-idle")
    twice = (report.findings[0], replace(report.findings[0], id="other"))
    assert "idle-drop (2).\nThose of one rule may share a cause." in text(replace(report, findings=twice))
