"""The entry that `trace` follows. None of its rows is folded."""

from typing import final

from mypy_extensions import i64

from pcapflow.binary.numbers import NULL
from pcapflow.engine.rows.columns import CHECKSUM, ENTRIES, ENTRY, LEDGER, REPLY
from pcapflow.engine.rows.table import Table


@final
class Followed:
    def __init__(self, ledger: i64, entry: i64) -> None:
        self._ledger: i64 = ledger
        self._entry: i64 = entry
        self._checksum: i64 = NULL  # by which its copies under other ids are known

    def holds(self, table: Table, replies: Table | None) -> bool:
        """Whether the table's current row is about it. A SEND's entry is named by its receipt."""
        is_ours = self._is_named_by(table)
        if not table.has(ENTRY) and replies is not None and replies.has(ENTRY) and table.get(REPLY) >= 0:
            is_ours = replies.find(table.get(REPLY)) and self._is_named_by(replies)
        checksum: i64 = table.get(CHECKSUM) if table.has(CHECKSUM) else NULL
        if self._checksum == NULL and is_ours:
            self._checksum = checksum
        return is_ours or (checksum != NULL and checksum == self._checksum)

    def _is_named_by(self, table: Table) -> bool:
        if not table.has(ENTRY) or table.get(LEDGER) != self._ledger or not 0 <= table.get(ENTRY) <= self._entry:
            return False
        # A batch read is about a run of entries.
        return self._entry - table.get(ENTRY) < (max(table.get(ENTRIES), 1) if table.has(ENTRIES) else 1)
