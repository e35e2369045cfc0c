"""Drive one of the clients in `agents/`."""

import json
from typing import Any

from installed import AGENTS
from net import Net


class Agent:
    """A client process. `agent.producer("p", topic=...)` sends it the request `producer`; see `agents/`."""

    def __init__(self, net: Net, host: str, language: str) -> None:
        self.process = net.start(host, AGENTS[language], f"{host}-{language}", piped=True)
        self.call("received")

    def call(self, op: str, name: str = "", may_fail: bool = False, **request: Any) -> Any:
        self.begin(op, name, **request)
        reply = self.reply()
        if "error" in reply and not may_fail:
            raise RuntimeError(f"{op} {name}: {reply['error']}")
        return reply

    def begin(self, op: str, name: str = "", **request: Any) -> None:
        """Send a request without waiting; `reply` collects its answer."""
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"op": op, "name": name, "client": "c", **request}).encode() + b"\n")
        self.process.stdin.flush()

    def reply(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def __getattr__(self, op: str) -> Any:
        return lambda name="", **request: self.call(op, name, **request)
