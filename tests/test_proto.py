import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("name", ["pulsar", "bookkeeper"])
def test_the_generated_code_is_current(name, tmp_path):
    runpy.run_path(ROOT / "proto/generate.py")["generate"](tmp_path)

    def descriptor(root):
        # The rest of the file names the compiler's version, which may differ.
        lines = (root / f"pcapflow/protocols/{name}/{name}_pb2.py").read_text().splitlines()
        (line,) = (line for line in lines if "AddSerializedFile" in line)
        return line

    assert descriptor(ROOT) == descriptor(tmp_path), "run proto/generate.py"
