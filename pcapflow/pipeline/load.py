"""Make tables of the rows of a capture point."""

import numpy as np
import pandas as pd

from pcapflow.capture.files import File
from pcapflow.capture.records import FileFacts
from pcapflow.columns.rows import Rows
from pcapflow.columns.wire import Array
from pcapflow.pipeline.blocks import Reading
from pcapflow.pipeline.collect import Collected, collect
from pcapflow.pipeline.conversation import DESCRIBED
from pcapflow.pipeline.relays import without_relayed_frames
from pcapflow.pipeline.tables import Tables


def load_point(files: list[File], reading: Reading) -> Tables:
    return as_tables(collect(files, reading))


def as_tables(collected: Collected) -> Tables:
    facts, sides = collected.ending.facts, np.array(collected.ending.client_sides, bool)
    tables = {rows.schema.name: _finished(rows, sides, facts) for rows in collected.rows}
    for name in ("events", "silences", "flaws"):
        tables[name] = tables[name].sort_values(["serial", "stream"], kind="stable", ignore_index=True)
    counts = {name: {c: n for (p, c), n in sorted(collected.counts.items()) if p == name} for name in DESCRIBED}
    return without_relayed_frames(Tables(facts, counts, **tables))


def _finished(rows: Rows, client_sides: Array, files: list[FileFacts]) -> pd.DataFrame:
    table = rows.frame()
    if "from_client" in table:
        table["from_client"] = table["from_client"].to_numpy() == client_sides[table["stream"].to_numpy()]
    if len(files) == 1:
        file, packet = np.zeros(len(table), np.int8), table["serial"]
    else:
        firsts = np.array([facts.first_serial for facts in files], np.uint32)
        file = np.maximum(np.searchsorted(firsts, table["serial"].to_numpy()) - 1, 0)
        packet = table["serial"] - firsts[file]
    table.insert(0, "file", pd.Categorical.from_codes(file, [facts.name for facts in files]))
    table.insert(1, "packet", packet)
    return table
