"""pprof's profile.proto, gzipped."""

import gzip
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from ...analyzers.views import Graph

# The fields that we write, as name: (number, type). A list is a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ValueType": {"type": (1, "int64"), "unit": (2, "int64")},
    "Sample": {"location_id": (1, ["uint64"]), "value": (2, ["int64"])},
    "Mapping": {"id": (1, "uint64"), "filename": (5, "int64"), "has_functions": (7, "bool")},
    "Line": {"function_id": (1, "uint64"), "line": (2, "int64")},
    "Location": {"id": (1, "uint64"), "mapping_id": (2, "uint64"), "line": (4, ["Line"])},
    "Function": {"id": (1, "uint64"), "name": (2, "int64"), "filename": (4, "int64")},
    "Profile": {
        "sample_type": (1, ["ValueType"]),
        "sample": (2, ["Sample"]),
        "mapping": (3, ["Mapping"]),
        "location": (4, ["Location"]),
        "function": (5, ["Function"]),
        "string_table": (6, ["string"]),
        "comment": (13, ["int64"]),
    },
}


def _new_profile() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="profile.proto", package="pprof", syntax="proto3"
    )
    kinds = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number)
            field.label = kinds.LABEL_REPEATED if isinstance(kind, list) else kinds.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".pprof.{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["pprof.Profile"]()


def render(graph: Graph) -> bytes:
    profile, strings, modules = _new_profile(), {"": 0}, dict[str, int]()

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    kind, unit = ("time", "microseconds") if graph.unit == "µs" else (graph.unit.lower(), "count")
    profile.sample_type.add(type=string(kind), unit=string(unit))
    for number, frame in enumerate(graph.frames, 1):
        if frame.module not in modules:
            modules[frame.module] = len(modules) + 1
            profile.mapping.add(id=len(modules), filename=string(frame.module), has_functions=True)
        profile.function.add(id=number, name=string(frame.function), filename=string(frame.file))
        location = profile.location.add(id=number, mapping_id=modules[frame.module])
        location.line.add(function_id=number, line=frame.line)
    for path, weight in graph.paths.items():
        profile.sample.add(
            location_id=[frame + 1 for frame in reversed(path)], value=[round(weight)]
        )
    profile.comment.extend(map(string, (graph.title, *graph.notes)))
    profile.string_table.extend(strings)
    return gzip.compress(profile.SerializeToString(), mtime=0)
