"""The fuzzers' targets, without atheris."""

from fuzz.seeds import seeds
from fuzz.targets import TARGETS


def test_every_target_has_seeds_and_takes_them_whole_and_cut():
    inputs = sorted(set(seeds(("full-disk-lost-session",))))
    assert {target for target, _ in inputs} == TARGETS.keys()
    for target, data in inputs:
        TARGETS[target](data)
        TARGETS[target](data[: len(data) // 2])
