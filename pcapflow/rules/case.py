"""What a rule is given beside its tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pcapflow.model.finding import Finding, NotChecked
from pcapflow.model.report import Options
from pcapflow.pipeline.tables import Tables


@dataclass(frozen=True)
class Case:
    options: Options
    others: tuple[Tables, ...]  # the other capture points


Results = Iterator[Finding | NotChecked]
Check = Callable[[Tables, Case], Results]
