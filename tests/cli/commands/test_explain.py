from pcapflow.rules.catalog import HEADINGS, all_rules
from tests.support.cli import run
from tests.support.recordings import CAPTURES


def test_explain_lists_every_rule_and_explains_one():
    listed, explained = run("explain").stdout, run("explain", "idle-drop").stdout
    assert all(f"  {rule.name} " in listed for rule in all_rules())
    assert all(heading in explained for heading in HEADINGS)


def test_the_reference_page_is_current():
    assert (CAPTURES.parent / "docs/rules.md").read_text() == run("explain", "--markdown").stdout
