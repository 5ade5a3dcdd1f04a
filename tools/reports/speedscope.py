"""speedscope's file format."""

import msgspec

from ...analyzers.views import Graph


def render(graph: Graph) -> bytes:
    frames = [
        {"name": frame.function, "file": frame.file or frame.module}
        | ({"line": frame.line} if frame.line else {})
        for frame in graph.frames
    ]
    profile = {
        "type": "sampled",
        "name": graph.title,
        "unit": "microseconds" if graph.unit == "µs" else "none",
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
