"""Every declared table, by name."""

from pcapflow.model import bookkeeper_tables, pulsar_tables, schema, tcp_tables, zookeeper_tables

SCHEMAS = {
    value.name: value
    for module in (tcp_tables, pulsar_tables, bookkeeper_tables, zookeeper_tables, schema)
    for value in vars(module).values()
    if isinstance(value, schema.Schema)
}

# The name of each table that a command prints, and that command. `api.Capture` has it under its last word.
VIEWS = {
    "connection_summary": "connections",
    "consumers": "consumers",
    "subscriptions": "subscriptions",
    "producers": "producers",
    "bookies": "bookies",
    "latency": "latency",
    "unconfirmed": "sends --unconfirmed",
}

# Other tables name the rows of these by number.
NUMBERED = ("sends", "deliveries")
