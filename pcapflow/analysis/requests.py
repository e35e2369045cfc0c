"""Requests beside their replies."""

from typing import Any

import numpy as np
import pandas as pd

from pcapflow.analysis.derived import derived, of_connection, pick
from pcapflow.analysis.pairing import pair
from pcapflow.columns.wire import Array, mix
from pcapflow.pipeline.tables import Tables
from pcapflow.pulsar.commands import ANSWERS, NAMES

_NUMBERS = {name: number for number, name in NAMES.items()}


def ids(column: pd.Series) -> Array:
    """A nullable column as plain integers, with -1 for null."""
    values: Array = column.to_numpy(np.int64, na_value=-1)
    return values


def with_replies(asked: pd.DataFrame, replies: pd.DataFrame, rows: Array, *columns: str) -> pd.DataFrame:
    """`asked`, with `reply_serial`, `wait_s` and those columns of the replies at `rows`; null where there is none."""
    wait_s = np.full(len(asked), np.nan)
    answered = rows >= 0
    wait_ns = replies["time_ns"].to_numpy()[rows[answered]] - asked["time_ns"].to_numpy()[answered]
    wait_s[answered] = np.maximum(wait_ns, 0) / 1e9
    more = {name: pick(replies[name], rows) for name in columns}
    return asked.assign(reply_serial=pick(replies["serial"], rows), wait_s=wait_s, **more)


@derived
def requests(t: Tables) -> pd.DataFrame:
    """The rows of `commands` that ask for an answer, with `reply` (its row of `commands`), `error` and `reason`."""
    commands = t.commands
    # What the broker sends unasked gets no answer, but for PING.
    asked = commands[commands["command"].isin(ANSWERS) & (commands["from_client"] | (commands["command"] == "PING"))]

    def keys(table: pd.DataFrame, to_server: Any, names: dict[str, int]) -> Array:
        kinds = np.array([names.get(name, 0) for name in table["command"].cat.categories], np.int64)
        return mix(table["stream"], to_server, ids(table["request_id"]), kinds[table["command"].cat.codes])

    expected = {name: _NUMBERS[answer] for name, answer in ANSWERS.items()}
    asked_keys = keys(asked, asked["from_client"], expected)
    rows = pair(asked_keys, asked["serial"], keys(commands, ~commands["from_client"], _NUMBERS), commands["serial"])

    errors, open_rows = commands[commands["command"] == "ERROR"], (rows < 0) & (asked["command"] != "PING").to_numpy()
    waiting = asked[open_rows]
    refusals = pair(keys(waiting, True, {}), waiting["serial"], keys(errors, True, {}), errors["serial"])
    rows[open_rows] = np.append(errors.index, -1)[refusals]
    return with_replies(asked, commands, rows, "error", "reason").assign(reply=rows)


@derived
def bookie_calls(t: Tables) -> pd.DataFrame:
    """`bookie_requests`, with `bookie` and each reply's `status`. Where not `pairable`, no reply can be found.

    A batch read's `entries` are those that it got, if it succeeded.
    """
    asked, replies = t.bookie_requests, t.bookie_replies
    rows = pair(asked["key"].to_numpy(), asked["serial"], replies["key"].to_numpy(), replies["serial"])
    # Version 2 pairs by ids that a snap length can cut off. Order is no stand-in: whole frames are lost with them.
    pairable = ((asked["version"] != 2) | asked["entry"].notna() | (asked["operation"] == "AUTH")).to_numpy()
    rows[~pairable] = -1
    calls = with_replies(asked, replies, rows, "status")
    entries = calls["entries"].mask(calls["status"] == "EOK", pick(replies["entries"], rows))
    return calls.assign(bookie=of_connection(t, asked, "server"), pairable=pairable, entries=entries)
