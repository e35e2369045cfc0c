import pytest

from tests.support.cli import printed_json, run
from tests.support.recordings import FIREWALL, SMALL


def findings(*options):
    return {f["rule"]: f["caused_by"] for f in printed_json("analyze", FIREWALL, *options)["findings"]}


def test_select_takes_rules_and_families_and_ignore_wins():
    assert findings("--select", "idle-drop") == {"idle-drop": None}
    assert findings("--select", "idle-drop,fin-lost", "--select", "consumers", "--ignore", "idle-drop") == {
        "fin-lost": None
    }


def test_the_report_says_what_was_left_out():
    assert "Left out by --select or --ignore: " in run("analyze", SMALL, "--ignore", "consumers,clients,bookies").stdout


@pytest.mark.parametrize(("rule", "status"), [("idle-drop", 1), ("fin-lost", 0)])
def test_fail_on(rule, status):
    assert run("analyze", FIREWALL, "--fail-on", "critical", "--select", rule).exit_code == status


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (("analyze", "absent.pcap", "--ignore", "idle-drp"), "Did you mean idle-drop?"),
        (("analyze", "absent.pcap", "--zone", "10.1.0.0/24"), "NAME=CIDR"),
        (("explain", "hotkey"), "Did you mean hot-key?"),
    ],
)
def test_a_mistyped_option_is_named_before_any_file_is_read(argv, message):
    result = run(*argv)
    assert result.exit_code == 2
    assert message in result.stderr
