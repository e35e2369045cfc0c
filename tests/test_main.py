import builtins

import pytest

from pcapflow.__main__ import run


def test_ctrl_c_during_the_imports_ends_quietly(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(SystemExit, match="130"), monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", interrupt)
        run()
