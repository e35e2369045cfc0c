"""The program's entry."""

import sys

from pcapflow.model.errors import INTERRUPTED


def run() -> None:
    try:
        # In here, so that Ctrl-C prints no traceback while the commands are still being imported.
        from pcapflow.cli import main

        main(prog_name="pcapflow")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    run()
