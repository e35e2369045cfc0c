"""The fuzzers' targets, without atheris."""

from pathlib import Path

import pytest

from fuzz.seeds import seeds
from fuzz.targets import TARGETS
from pcapflow.tls import ciphers, keyring
from pcapflow.zookeeper import dialect

FOUND = Path(__file__).parent / "found"


def test_every_target_has_seeds_and_takes_them_whole_and_cut():
    inputs = sorted(set(seeds(("full-disk-lost-session",))))
    assert {target for target, _ in inputs} == TARGETS.keys()
    for target, data in inputs:
        TARGETS[target](data)
        TARGETS[target](data[: len(data) // 2])


@pytest.mark.parametrize("path", sorted(FOUND.iterdir()), ids=lambda path: path.name)
def test_what_once_failed(path):
    TARGETS[path.name.partition("-")[0]](path.read_bytes())


def test_the_search_after_a_break_in_zookeeper_stays_near_it(monkeypatch):
    searched, search = [], dialect._first_head

    def counted(data, at, end, expected):
        searched.append(min(end, len(data)) - at)
        return search(data, at, end, expected)

    monkeypatch.setattr(dialect, "_first_head", counted)
    data = (FOUND / "zookeeper-break-after-every-frame").read_bytes()
    TARGETS["zookeeper"](data)
    assert len(searched) > 600 and max(searched) < len(data) / 4


@pytest.mark.parametrize("gap", [0, *range(1008, 1030, 3), 1090, 3070, 50_000])
def test_a_zookeeper_frame_is_found_across_the_ends_of_windows(gap):
    assert dialect.ZOOKEEPER.find(b"x" * gap + b"\0\0\0\x08\xff\xff\xff\xfe\0\0\0\x0b", 0, False) == gap


def test_tls_records_that_never_open_get_two_searches(monkeypatch):
    tried, decrypt = [], ciphers._Aead.decrypt
    monkeypatch.setattr(ciphers._Aead, "decrypt", lambda *given: tried.append(1) or decrypt(*given))
    TARGETS["tls"]((FOUND / "tls-rubbish-after-a-hole").read_bytes())
    assert 2 * keyring._MAX_TRIALS < len(tried) < 3 * keyring._MAX_TRIALS
