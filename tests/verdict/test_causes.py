from pcapflow.rules.catalog import all_rules
from pcapflow.verdict.causes import possible_causes
from tests.support.clients import BROKER, HOST
from tests.support.network import only
from tests.support.recordings import recorded


def test_causes_name_only_rules_that_exist():
    named = {cause for links in possible_causes().values() for cause in links}
    assert named <= {rule.name for rule in all_rules()}


def test_five_real_mistakes_stay_five_causes():
    report = recorded("careless-clients")
    blamed = {"connection-leak": HOST, "connection-churn": "10.1.0.101", "wrong-protocol": "10.1.0.104"}
    blamed |= {"server-errors": "10.1.0.103:38814", "reconnect-loop": BROKER}
    for rule, subject in blamed.items():
        assert (only(report, rule).subjects[0], only(report, rule).caused_by) == (subject, None)
