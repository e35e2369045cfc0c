"""Fuzz one target: `python -m fuzz TARGET CORPUS [libFuzzer's flags]`."""

import sys

import atheris

with atheris.instrument_imports(include=["pcapflow"]):
    import pcapflow.tls.keyring  # noqa: F401  The product imports it late, when it would not be instrumented.
    from fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nThe targets: {', '.join(TARGETS)}")
bounds = ["-timeout=25", "-rss_limit_mb=1024", "-malloc_limit_mb=256", "-max_len=8192", "-print_final_stats=1"]
atheris.Setup([sys.argv[0], *bounds, *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
