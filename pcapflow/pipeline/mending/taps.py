"""Find the directions that a tap stamps late."""

from pcapflow.engine.survey.survey import Survey

# Processors race by less, which TCP's reassembly takes in its stride.
_LEAST_NS = 200_000
_LEAST_PACKETS = 3


def late_directions(survey: Survey) -> dict[int, int]:
    """How late each is, at least. None is moved so far that its own acknowledgements would come too soon."""
    late = {key: one for key, one in survey.lateness.directions.items() if one.late}
    most_ns = max((min(one.most_late_ns, one.quickest_ns) for one in late.values()), default=0)
    if most_ns < _LEAST_NS or sum(one.late for one in late.values()) < _LEAST_PACKETS:
        return {}
    # The microsecond keeps each packet strictly before its acknowledgement.
    return {key: min(most_ns + 1000, one.quickest_ns) for key, one in late.items() if one.quickest_ns >= _LEAST_NS}
