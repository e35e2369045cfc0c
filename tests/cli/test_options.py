import pytest

from tests.support.cli import run


@pytest.mark.parametrize("value", ["20", "0s", "-5m", "soon"])
def test_a_duration_needs_a_unit(value):
    result = run("analyze", "-", "--firewall-timeout", value)
    assert result.exit_code == 2
    assert "such as 20m" in result.stderr
