from tests.support.cli import run


def test_fields_lists_names():
    assert "pulsar.topic " in run("fields").stdout
    assert run("fields", "connect.auth_data").stdout.split()[-1] == "--show-secrets"
    assert "pulsar.topic?" in run("fields", "pulsar.topik").stderr
