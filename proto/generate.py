"""Compile each schema here into its package: `python proto/generate.py [ROOT]`. The result is committed."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def generate(root: Path) -> None:
    for schema in sorted(HERE.glob("*.proto")):
        # The virtual path keeps our descriptors apart from those of a Pulsar client in the same process.
        include = f"-Ipcapflow/protocols/{schema.stem}={HERE}"
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", include, f"--python_out={root}", schema], check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else HERE.parent)
