"""Record scenarios. Each leaves a folder with its captures, and with what the cluster saw in `facts.json`."""

import argparse
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from installed import BUILD, missing
from lab import Lab
from net import Net
from scenarios import SCENARIOS


def record(name: str, folder: Path) -> None:
    logs = BUILD / "run" / name
    shutil.rmtree(logs, ignore_errors=True)
    folder.mkdir(parents=True)
    with Net(f"lab{os.getpid()}", logs) as net:
        lab = Lab(net, folder)
        try:
            SCENARIOS[name].run(lab)
        finally:
            facts = {"expected": SCENARIOS[name].expected, **lab.facts}
            (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Scenarios: {', '.join(sorted(SCENARIOS))}")
    parser.add_argument("out", type=Path, help="where each scenario's folder is made")
    parser.add_argument("names", nargs="+", choices=sorted(SCENARIOS), metavar="scenario")
    arguments = parser.parse_args()
    folders = {name: arguments.out.resolve() / name for name in arguments.names}
    if problems := [*(f"{folder} exists already" for folder in folders.values() if folder.exists()), *missing()]:
        parser.error("; ".join(problems))
    # So that the servers and namespaces are removed then too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    for name, folder in folders.items():
        record(name, folder)
        print(folder, flush=True)


if __name__ == "__main__":
    main()
