from tests.support import pulsar
from tests.support import zookeeper as zk
from tests.support.bookies import A, B, Broker
from tests.support.network import causes, only

RULE = "ledger-recovery"


def taking_over(broker):
    broker.recover(A, B, ledger=7)
    broker.wait(20)
    broker.recover(A, B, ledger=8)
    broker.write(0, A, B, ledger=9)
    return broker


def test_a_takeover_is_one_finding_that_blames_no_bystander():
    finding = only(taking_over(Broker()).judge(), RULE)
    assert (finding.severity, finding.subjects, finding.metrics) == ("warning", (), {"ledgers": 2, "recovered": 2})


def test_a_lost_session_explains_it():
    broker = Broker()
    zk.session(broker, "10.1.0.11", resume=77, answer=zk.EXPIRED).close()
    assert causes(taking_over(broker).judge()) == ["metadata-session-lost"]


def test_auto_recovery_is_no_takeover():
    auditor = Broker()
    auditor.recover(A, B)
    assert auditor.judge().findings == ()


def test_it_names_the_topic_whose_producer_waited_for_it():
    broker = Broker()
    app = pulsar.connect(broker, "10.1.0.100")
    pulsar.create_producer(app, topic="refunds", producer_id=1)
    app.client.send(pulsar.command("PRODUCER", topic="orders", producer_id=0, request_id=1))
    broker.recover(A, B)
    app.server.send(pulsar.command("PRODUCER_SUCCESS", request_id=1, producer_name="shop"))
    assert only(broker.judge(), RULE).scope.topics == ("persistent://public/default/orders",)
