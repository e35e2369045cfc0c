import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcapflow.cli import turns
from pcapflow.cli.anonymity import stand_ins
from pcapflow.cli.inputs import Inputs
from tests.support.cli import run
from tests.support.recordings import SMALL, path_of


def analyze(*arguments):
    return run("analyze", *arguments, "--select", "prefetch-hoarding")


@pytest.mark.parametrize("style", ["text", "json", "markdown", "html"])
def test_nothing_that_was_typed_is_printed(tmp_path, style):
    capture, hosts = shutil.copy(SMALL, tmp_path / "canary.pcap.zst"), tmp_path / "canary-hosts"
    hosts.write_text("10.1.0.10 canary-broker\n")
    typed = ["--hosts", hosts, "--host", "canary-broker", "--host", "10.1.0.0/16", "--zone", "canary=10.1.0.0/24"]
    typed += ["--topic", "public/default/*", "--topic", "canary"]
    printed = analyze(capture, *typed, "--anonymize", "--format", style).stdout
    assert "prefetch-hoarding" in printed
    assert "anonymized" in printed.lower()
    assert [text for text in ("canary", "10.1.0.", "public/", tmp_path.name) if text in printed] == []


@pytest.mark.parametrize("selection", [("--topic", "canary"), ("--host", "10.9.9.9")])
def test_a_selection_that_matches_nothing_still_hides_everything(selection):
    report = json.loads(analyze(SMALL, "--anonymize", *selection, "--format", "json").stdout)
    assert (report["findings"], report["hidden_findings"] > 0) == ([], True)


def test_a_mapping_is_private_and_keeps_its_stand_ins(tmp_path):
    path = tmp_path / "names.json"
    first = analyze(SMALL, "--mapping", path).stdout
    saved = json.loads(path.read_text())["stand_ins"]
    assert saved["role"]["10.1.0.10"] == "anon-broker-1"
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    analyze(path_of("advertised-localhost"), "--mapping", path)
    grown = json.loads(path.read_text())["stand_ins"]
    assert all(own.items() <= grown[kind].items() for kind, own in saved.items())
    assert len(grown["file"]) == 2
    assert path.stat().st_mode & 0o777 == 0o600
    assert analyze(SMALL, "--mapping", path).stdout == first


@pytest.mark.parametrize(
    "content",
    [b"", b"{}", b"\xff notes", b'{"pcapflow_mapping": 1, "id": "a", "stand_ins": {"topic": {"a": "x", "b": "x"}}}'],
)
def test_a_file_that_is_no_mapping_is_left_alone(tmp_path, content):
    path = tmp_path / "names.json"
    path.write_bytes(content)
    result = analyze(SMALL, "--mapping", path)
    assert (result.exit_code, result.stdout, path.read_bytes()) == (2, "", content)


def test_a_mapping_is_neither_an_input_nor_the_report(tmp_path):
    capture, both = shutil.copy(SMALL, tmp_path), tmp_path / "both.json"
    assert "is an input" in analyze(capture, "--mapping", capture).stderr
    assert "name two files" in analyze(capture, "--mapping", both, "-o", both).stderr
    assert not both.exists()


@pytest.mark.parametrize("command", [("export", "-o"), ("extract", "--finding", "prefetch-hoarding", "-w")])
def test_commands_that_keep_real_names_say_so(tmp_path, command):
    result = run(*command, tmp_path / "out", SMALL, "--anonymize")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "cannot anonymize" in result.stderr
    assert "not anonymized" in " ".join(run(command[0], "--help").stdout.split())


def test_runs_that_share_a_mapping_take_turns(tmp_path, monkeypatch):
    path, waiting = tmp_path / "names.json", threading.Semaphore(0)
    monkeypatch.setattr(turns, "warn", lambda _: waiting.release())

    def add(topic, shared):
        with shared as mapping:
            time.sleep(0.01)  # Another would come between the reading and the saving, if it could.
            return topic, mapping.name("topic", topic)

    with ThreadPoolExecutor(8) as pool:
        with stand_ins(True, path, (), None) as mapping:
            given = {"first": mapping.name("topic", "first")}
            others = [pool.submit(add, str(number), stand_ins(True, path, (), None)) for number in range(24)]
            assert waiting.acquire(timeout=60)
        given.update(other.result() for other in others)
    assert json.loads(path.read_text())["stand_ins"]["topic"] == given
    assert (len(set(given.values())), list(tmp_path.iterdir())) == (25, [path])


def test_a_run_that_is_still_reading_holds_up_no_other_and_loses_none_of_its_entries(tmp_path, monkeypatch):
    path, load = tmp_path / "names.json", Inputs.load

    def load_slowly(inputs, hashed):
        with stand_ins(True, path, (), None) as mapping:
            mapping.name("topic", "other")
        return load(inputs, hashed)

    monkeypatch.setattr(Inputs, "load", load_slowly)
    monkeypatch.setattr(turns, "warn", pytest.fail)
    analyze(SMALL, "--mapping", path)
    topics = json.loads(path.read_text())["stand_ins"]["topic"]
    assert (topics["other"], len(set(topics.values()))) == ("anon-topic-1", 2)
