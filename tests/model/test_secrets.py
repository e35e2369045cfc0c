import pytest

from pcapflow.model.secrets import with_secrets_blanked, without_secrets


@pytest.mark.parametrize(
    ("said", "secret"),
    [
        ("Cannot parse ", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIi.c2ln"),
        ("Refused Bearer ", "opaque"),
        (
            "Unable to read schema: \n",
            '{\n  "type" : "record",\n  "name" : "A"\n}\nusing schema:\n{\n  "type" : "int"}',
        ),
        ('{"errorMsg":"Topic is temporarily unavailable","reqId":7}', ""),
    ],
)
def test_an_error_loses_what_it_quotes_and_keeps_the_rest(said, secret):
    assert without_secrets(said + secret) == said + "<hidden>" * bool(secret)
    assert with_secrets_blanked((said + secret).encode()) == said.encode() + b"x" * len(secret)
