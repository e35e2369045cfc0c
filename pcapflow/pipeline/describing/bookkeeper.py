"""Describe BookKeeper's frames."""

from typing import Final, final

from pcapflow.binary.numbers import NULL
from pcapflow.engine.framing.conversation import RawFrame
from pcapflow.model.bookkeeper_tables import Flag, Operation, Status
from pcapflow.model.frame import Fields
from pcapflow.pipeline.describing.common import Described, Setting
from pcapflow.protocols.bookkeeper import v2, v3
from pcapflow.protocols.bookkeeper.call import Call, command_name
from pcapflow.protocols.bookkeeper.wire_fields import v2_fields, v3_fields

_REQUESTS: Final = [command_name(operation, True) for operation in Operation]
_REPLIES: Final = ["UNKNOWN", *[command_name(operation, False) for operation in Operation][1:]]
_STATUSES: Final = [status.name for status in Status]


@final
class BookkeeperContent(Described):
    def __init__(self, setting: Setting, frame: RawFrame, call: Call) -> None:
        super().__init__((_REQUESTS if frame.from_client else _REPLIES)[call.operation], setting, frame)
        self._call = call
        self._is_request = frame.from_client

    def own_fields(self) -> Fields:
        call = self._call
        if not call.operation:
            return {"malformed": True} if self.is_whole() else {}
        fields: Fields = {"version": call.version}
        if call.ledger != NULL:
            fields["ledger"] = call.ledger
        if call.entry != NULL:
            fields["entry"] = call.entry
        if self._is_request:
            if call.flags:
                fields["flags"] = [str(flag.name).lower() for flag in Flag if flag.value & call.flags]
            return fields
        if call.status != NULL:
            fields["status"] = _STATUSES[call.status]
        if call.entries > 0:
            fields["entries"] = call.entries
        return fields

    def wire(self) -> Fields:
        data, start, reveal = self.data, self.start, self.setting.reveal
        if self.command == "UNKNOWN":
            return {}
        if data[start + 4] == v2.VERSION:
            return v2_fields(self._is_request, data[start + 4 : self.end], reveal)
        return v3_fields(self._is_request, data[start + 4 : v3.message_end(data, start, self.end, self.size)], reveal)
