import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import pcapflow
from pcapflow.cli import main
from pcapflow.model.errors import InputError
from pcapflow.pipeline.blocks import Reading
from pcapflow.protocols.tls.keylog import read_keylogs

CAPTURES = Path(__file__).parents[3] / "captures"
REAL, REAL_KEYS = CAPTURES / "healthy-tls.pcap.zst", CAPTURES / "healthy-tls.keylog"


def test_a_real_client_with_its_log_in_two_files_saved_on_windows(tmp_path):
    lines, logs = REAL_KEYS.read_text().splitlines(), [tmp_path / "a", tmp_path / "b"]
    for at, log in enumerate(logs):
        log.write_text("\n".join(lines[at::2]), "utf-8-sig", newline="\r\n")
    capture = pcapflow.load(REAL, keylog=logs)
    assert capture.connections[["protocol", "tls"]].to_numpy().tolist() == [["pulsar", "DECRYPTED"]]
    shown = CliRunner().invoke(main, ["frames", str(REAL), "--keylog", str(REAL_KEYS)]).output
    assert "SEND_RECEIPT" in shown
    shown += repr(capture) + repr(Reading(keys=read_keylogs(logs)))
    assert not any(line.split()[2] in shown or repr(bytes.fromhex(line.split()[2])) in shown for line in lines)


@pytest.mark.parametrize("content", [None, b"", b"-----BEGIN PRIVATE KEY-----\n", "CLIENT_RANDOM".encode("utf-16")])
def test_a_file_that_is_no_key_log_is_an_error(tmp_path, content):
    if content is not None:
        (tmp_path / "keys").write_bytes(content)
    with pytest.raises(InputError, match=r"no TLS secrets|No such file"):
        pcapflow.load(REAL, keylog=tmp_path / "keys")


def test_cryptography_is_loaded_only_to_decrypt():
    code = f"import sys, pcapflow; pcapflow.load({str(REAL)!r}); sys.exit('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
