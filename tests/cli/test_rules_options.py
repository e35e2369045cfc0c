import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from pcapflow.cli import main
from pcapflow.rules.catalog import HEADINGS, all_rules

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "captures/firewall-idle.pcap")


def run(*argv):
    return CliRunner().invoke(main, argv)


def findings(*options):
    return {
        f["rule"]: f["caused_by"]
        for f in json.loads(run("analyze", EXAMPLE, "--format", "json", *options).stdout)["findings"]
    }


def test_select_takes_rules_and_families_and_ignore_wins():
    assert findings("--select", "idle-drop") == {"idle-drop": None}
    assert findings("--select", "idle-drop,fin-lost", "--select", "consumers", "--ignore", "idle-drop") == {
        "fin-lost": None
    }


def test_the_report_says_what_was_left_out():
    assert "Left out by --select or --ignore: " in run("analyze", EXAMPLE, "--ignore", "idle-drop").stdout


@pytest.mark.parametrize(("options", "status"), [((), 1), (("--select", "fin-lost"), 0)])
def test_fail_on(options, status):
    assert run("analyze", EXAMPLE, "--fail-on", "critical", *options).exit_code == status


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


def test_explain_lists_every_rule_and_explains_one():
    assert all(f"  {rule.name} " in run("explain").stdout for rule in all_rules())
    assert all(heading in run("explain", "idle-drop").stdout for heading in HEADINGS)


def test_the_reference_page_is_current():
    assert (ROOT / "docs/rules.md").read_text() == run("explain", "--markdown").stdout
