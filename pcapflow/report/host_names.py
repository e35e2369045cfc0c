"""Put hosts' names beside their addresses, in tables."""

import pandas as pd

from pcapflow.model.selection import HostNames, split_endpoint

_ADDRESS_COLUMNS = ("client", "real_client", "server", "host", "bookie", "broker", "peer")


def named_table(table: pd.DataFrame, names: HostNames, beside: bool) -> pd.DataFrame:
    """Names stand `beside` addresses, or else in new columns such as `client_name`."""
    for column in table.columns.intersection(list(_ADDRESS_COLUMNS)) if names else ():
        own = table[column].astype("str")
        known = {at: names[host][0] for at in own.dropna().unique() if (host := split_endpoint(at)[0]) in names}
        name = own.map(known).astype("str")
        table = table.assign(**{column: (own + " (" + name + ")").fillna(own)} if beside else {f"{column}_name": name})
    return table
