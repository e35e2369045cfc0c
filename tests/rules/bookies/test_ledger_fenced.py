from tests.support import pulsar
from tests.support import zookeeper as zk
from tests.support.bookies import FENCED, A, B, Broker
from tests.support.network import causes, only

RULE = "ledger-fenced"


def test_the_errors_of_a_deposed_broker_are_not_the_bookies_fault():
    broker = Broker()
    app = pulsar.connect(broker, "10.1.0.100")
    pulsar.create_producer(app)
    broker.write(0, A, B, result=FENCED)
    for n in range(3):
        error = pulsar.command("SEND_ERROR", producer_id=0, sequence_id=n, error="PersistenceError", message="")
        app.exchange(pulsar.send(n), error)
    report = broker.diagnose(select=["bookies", "server-errors"])
    assert causes(report) == [RULE]
    assert only(report, "server-errors").caused_by
    assert only(report, RULE).subjects == ("10.1.0.10",)


def causes_after_the_expiry_of(host):
    broker = Broker()
    zk.session(broker, host, resume=77, answer=zk.EXPIRED).close()
    broker.write(0, A, B, result=FENCED)
    return causes(broker.judge())


def test_only_its_own_lost_session_explains_it():
    assert causes_after_the_expiry_of("10.1.0.10") == ["metadata-session-lost"]
    assert causes_after_the_expiry_of("10.1.0.11") == [RULE, "metadata-session-lost"]
