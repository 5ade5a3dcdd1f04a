"""Renders a flame graph in the JSON format of speedscope, a profile viewer that runs in a browser."""

import msgspec

from ...analyzers.views import Graph

_UNITS = {"µs": "microseconds", "bytes": "bytes"}


def render(graph: Graph) -> bytes:
    """Returns a file with one profile, in which each distinct stack is one weighted sample."""
    frames = []
    for frame in graph.frames:
        entry: dict[str, str | int] = {"name": frame.function, "file": frame.file or frame.module}
        if frame.line:
            entry["line"] = frame.line
        frames.append(entry)
    profile = {
        "type": "sampled",
        "name": graph.title,
        "unit": _UNITS.get(graph.unit, "none"),
        "startValue": 0,
        "endValue": sum(graph.paths.values()),
        "samples": list(graph.paths),
        "weights": list(graph.paths.values()),
    }
    return msgspec.json.encode(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "exporter": "sgxprof",
            "name": graph.title,
            "shared": {"frames": frames},
            "profiles": [profile],
        }
    )
