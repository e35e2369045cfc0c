"""Fuzz one target: `python -m fuzz TARGET CORPUS [libFuzzer's flags]`."""

import os
import resource
import sys

import atheris

# Only the source can be instrumented.
os.environ["PCAPFLOW_INTERPRETED"] = "1"
with atheris.instrument_imports(include=["pcapflow"]):
    import pcapflow.protocols.tls.keyring  # noqa: F401  The product imports it late, when it would not be instrumented.
    from fuzz.targets import TARGETS

_MOST_KIB = 256 << 10

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nThe targets: {', '.join(TARGETS)}")
target = TARGETS[sys.argv[1]]


def bounded(data: bytes) -> None:
    """libFuzzer sees allocations only under a sanitizer, so a large one is told by the process's peak."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    target(data)
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before > _MOST_KIB:
        raise MemoryError("one input took too much memory")


# atheris 3.0's instrumentation leaks up to 4 MB a second, which a limit on the whole process would blame on an input.
bounds = ["-timeout=25", "-rss_limit_mb=6144", "-max_len=8192", "-print_final_stats=1"]
atheris.Setup([sys.argv[0], *bounds, *sys.argv[2:]], bounded)
atheris.Fuzz()
