import base64
import re
from dataclasses import replace
from functools import cache

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcapflow.model.finding import Remedy, Table
from pcapflow.model.text import printable
from pcapflow.report.verdict.as_json import render_json
from pcapflow.report.verdict.as_markdown import render_markdown
from pcapflow.report.verdict.as_text import render_text
from tests.support import pulsar
from tests.support.consumers import Script
from tests.support.markdown import headings, structure, texts, tokens
from tests.support.network import Network, only
from tests.support.recordings import FIREWALL, recorded

HOSTILE = [
    "<script>alert(1)</script> <img src=x> &amp; <!--",
    "![x](http://a.example/x.png) [y](z) www.example.com a@example.com example.org",
    "**b** _i_ ~~s~~ a|b a\\|b \\ ``` a`b",
    "@team #123 !45 %6 ~bug $x^2$ :smile: GH-7 {+add+}",
    "a\n  rm -rf b\n# c\r\x1b[2J\u202e\u2028",
    "- item",
    "1. item",
    "# title",
    "> quote",
    "---",
    "/close",
]
# What GitHub or GitLab act on outside a code span, and the parser does not know.
LIVE = re.compile(r"[@#$~{]|[!%]\d|:smile:|GH-\d|^/")


def firewall():
    return recorded("firewall-idle")


def saying(text):
    """One finding, with that text wherever a name may stand."""
    finding, line = firewall().findings[0], printable(text)
    finding = replace(
        finding,
        title=text,
        harm=f"{line}\n  {line}",
        table=Table(("Name", "Other"), ((text, "x"),)),
        evidence=(replace(finding.evidence[0], note=text),),
        remedy=Remedy(line, line, line),
    )
    return render_markdown(replace(firewall(), findings=(finding,)))


@cache
def plain_structure():
    return structure(saying("plain"))


def assert_inert(markdown, harmless):
    assert structure(markdown) == structure(harmless)
    assert all(line.isprintable() for line in markdown.split("\n"))
    assert not [token.content for token in tokens(markdown) if token.type == "text" and LIVE.search(token.content)]


def test_the_order_is_a_postmortems():
    assert headings(render_markdown(firewall()))[1:] == [
        *("Summary", "Impact", "Timeline", "Cause and evidence", "Fault 1 (idle-drop)"),
        *("Effect 1.1 (slow-publish)", "Effect 1.2 (ensemble-change)", "Effect 1.3 (fin-lost)"),
        *("What to do now", "What fixes it for good", "How to test the fix", "What is still in doubt"),
        *("What was not checked", "How to repeat this analysis"),
    ]


def test_the_summary_stands_alone_and_nothing_is_escaped_without_need():
    markdown = render_markdown(firewall())
    summary = markdown.partition("## Impact")[0]
    for fact in ("19 to 21 idle minutes", "6 of the 356 messages", "Restart the broker", "bookkeeper_tcpKeepIdle=300"):
        assert fact in summary
    assert "\\" not in markdown
    assert markdown.count("orders-1260") == 1


def test_the_timeline_is_in_order_of_time():
    times = re.findall(r"^\| (\d\d:\S+)", render_markdown(firewall()).partition("## Cause")[0], re.MULTILINE)
    assert times == sorted(times)
    assert (times[0], times[-1]) == ("13:17:15.468", "13:26:11.675")


def test_an_effects_advice_is_given_only_where_its_cause_has_none():
    cause, effect, *_ = firewall().findings
    effect = replace(effect, remedy=Remedy(now="Resend them.", for_good="Buy disks."))
    cause = replace(cause, remedy=replace(cause.remedy, now=""))
    markdown = render_markdown(replace(firewall(), findings=(cause, effect)))
    assert "**Effect 1.1 (slow-publish):** Resend them." in markdown
    assert "Buy disks" not in markdown


def test_a_healthy_capture_is_short_and_a_blind_one_is_no_all_clear():
    network = Network()
    pulsar.subscribe(pulsar.connect(network, "10.1.0.100"), "worker-1")
    healthy, blind = render_markdown(network.diagnose()), render_markdown(network.diagnose(snap=70))
    assert "**No fault seen.**" in healthy
    assert headings(healthy)[1:] == ["Summary", "What was not checked", "How to repeat this analysis"]
    assert "This is not an all-clear." in blind
    assert "tcpdump -i any -s 0" in blind


def test_thousands_of_findings_are_counted_and_do_not_hide_a_rare_one():
    cause, effect, *_ = firewall().findings
    big = replace(cause, table=Table(("Name",), (("x",),) * 5000), subjects=("x",) * 5000, title="y" * 10**5)
    many = [replace(cause, id=str(n)) for n in range(3000)]
    effects = [replace(effect, id=f"e{n}") for n in range(3000)]
    markdown = render_markdown(
        replace(firewall(), findings=(big, *effects, *many, replace(cause, id="r", rule="rare")))
    )
    assert len(markdown) < 50_000
    assert "3,002 separate faults" in markdown
    assert "Fault 8 (rare)" in headings(markdown)
    assert "And 2,993 more." in markdown


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_text_is_shown_as_it_is(name):
    markdown = saying(name)
    assert_inert(markdown, saying("plain"))
    assert texts(markdown).count(printable(name)) == 7


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab1 .:()\\`*_[]<>&|~$@#!-+=/\n", min_size=1, max_size=12).map(str.strip).filter(bool))
def test_no_text_changes_the_structure(name):
    markdown = saying(name)
    assert structure(markdown) == plain_structure()
    assert "`" in name or printable(name) in texts(markdown)


def stuck(name):
    script = Script()
    good, bad = script.worker(5, topics=(name,)), script.worker(5, name=name, topics=(name,))
    script.deal([good, bad], 1, 10, every=1)
    for _ in range(5):
        script.deliver(10, bad)
    script.deal([good], 11, 50, every=2)
    return script.play().diagnose(select="stuck-consumer")


def test_a_name_from_the_wire_forges_no_line_in_any_format():
    report = stuck("x" + " ".join(HOSTILE))
    finding = only(report, "stuck-consumer")
    assert "a\\n  rm -rf b\\n# c" in finding.harm
    assert "\n" not in finding.remedy.now
    assert_inert(render_markdown(report), render_markdown(stuck("plain")))
    assert not re.search(r"^ *rm -rf", click.unstyle(render_text(report)), re.MULTILINE)


def spellings(secret):
    """As text, in hex, and in base64 at each of the three alignments."""
    shifted = (base64.b64encode(b"\0" * n + secret)[(0, 2, 3)[n] : (n + len(secret)) * 8 // 6] for n in range(3))
    return [secret.decode(), secret.hex(), secret.hex(" "), secret.hex(":"), *(part.decode() for part in shifted)]


@pytest.mark.parametrize("name", ["firewall-idle", "careless-clients", "key-faults-java"])
def test_no_report_holds_a_secret_in_any_spelling(name):
    """Of payloads, tokens and keys. The gallery's test looks for the plain spelling in every recording."""
    report = recorded(name)
    whole = "".join(render(report) for render in (render_text, render_json, render_markdown)).lower()
    assert not [secret for secret in spellings(b"canary-") if secret.lower() in whole]


def test_the_search_for_secrets_would_find_one():
    assert b"canary-" in (FIREWALL).read_bytes()
    for lead in (b"", b"x", b"xy"):
        assert any(secret in base64.b64encode(lead + b"canary-key").decode() for secret in spellings(b"canary-"))


def test_several_points_are_each_named_with_what_they_saw_and_lack():
    point = firewall().captures[0]
    points = tuple(replace(point, files=(name,), seen="Saw much.", quality=("Lacks some.",)) for name in ("a", "b"))
    report = replace(firewall(), findings=(), captures=points)
    lines = render_markdown(report).splitlines()
    assert {"a: Saw much.", "b: Saw much.", "- a: Lacks some.", "- b: Lacks some."} <= set(lines)
    assert "b: Saw much." in render_text(report)


def test_the_list_of_what_was_not_checked_does_not_repeat_its_heading():
    text = render_markdown(firewall())
    assert "Not checked" not in text
    assert "metadata-session-lost: no ZooKeeper traffic in this capture." in text
