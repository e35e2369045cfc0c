import pytest

from pcapflow.rules.catalog import HEADINGS, all_rules


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_every_rule_explains_itself(rule):
    assert rule.summary.endswith(".")
    assert tuple(rule.sections) == HEADINGS
    assert all(rule.sections.values())
