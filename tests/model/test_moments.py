import pytest

from pcapflow.model.errors import InputError
from pcapflow.model.moments import parse_moment

S = 10**9
START = 1_772_371_155 * S  # 2026-03-01 13:19:15 UTC


@pytest.mark.parametrize(
    ("text", "after_s"),
    [
        ("13:19:15", 0),
        ("13:20", 45),
        ("13:19:15.25 UTC", 0.25),
        ("14:19:15+01:00", 0),
        ("13:00", -1155),
        ("1:19:15", 12 * 3600),
        ("2026-03-01 13:19:16", 1),
        ("2026-03-01t13:19:15z", 0),
        ("2026-03-01 08:19:15 -0500", 0),
        ("1772371155.5", 0.5),
        ("1772371155250", 0.25),
        (str(START), 0),
        ("+1m30s", 90),
        ("-5m", 300),
    ],
)
def test_times_as_people_type_them(text, after_s):
    assert parse_moment(text).resolve(START, START + 600 * S) - START == after_s * S


@pytest.mark.parametrize("text", ["", "90", "5m", "+90", "25:00", "01/03/2026", "yesterday"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(InputError, match="is not a time"):
        parse_moment(text)
