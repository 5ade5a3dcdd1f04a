"""Renders a flame graph in the format of Google's pprof: the message of profile.proto, gzipped.

The message's schema is built when it is needed, so no generated code has to be shipped.
"""

import gzip
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

from ...analyzers.views import Graph

# These are the fields that sgxprof writes, each with its number and type in profile.proto.
# A type in a list marks a repeated field.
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
        "time_nanos": (9, "int64"),
        "duration_nanos": (10, "int64"),
        "period_type": (11, "ValueType"),
        "period": (12, "int64"),
        "comment": (13, ["int64"]),
    },
}


def _new_profile() -> Any:
    """Returns an empty Profile message."""
    file = descriptor_pb2.FileDescriptorProto(
        name="profile.proto", package="pprof", syntax="proto3"
    )
    descriptor = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared_type) in fields.items():
            field = message.field.add(name=name, number=number)
            if isinstance(declared_type, list):
                field.label = descriptor.LABEL_REPEATED
                type_name = declared_type[0]
            else:
                field.label = descriptor.LABEL_OPTIONAL
                type_name = declared_type
            if type_name in _MESSAGES:
                field.type = descriptor.TYPE_MESSAGE
                field.type_name = f".pprof.{type_name}"
            else:
                field.type = descriptor.Type.Value(f"TYPE_{type_name.upper()}")
    return message_factory.GetMessages([file])["pprof.Profile"]()


def render(graph: Graph) -> bytes:
    """Returns the profile. Each frame becomes a function and a location with the same id.

    A graph with a `sampling` gets the two values and the period of Go's CPU profiles, by which Parca
    and Pyroscope recognise one.
    """
    profile = _new_profile()
    strings = {"": 0}
    mapping_ids: dict[str, int] = {}

    def string_index(text: str) -> int:
        return strings.setdefault(text, len(strings))

    if graph.unit == "µs":
        profile.sample_type.add(type=string_index("time"), unit=string_index("microseconds"))
    elif graph.unit == "bytes":
        profile.sample_type.add(type=string_index("space"), unit=string_index("bytes"))
    else:
        profile.sample_type.add(type=string_index(graph.unit.lower()), unit=string_index("count"))
    sampling = graph.sampling
    if sampling:
        cpu_time = profile.sample_type.add(
            type=string_index("cpu"), unit=string_index("nanoseconds")
        )
        profile.period_type.CopyFrom(cpu_time)
        profile.period = sampling.period_ns
        profile.time_nanos = sampling.start_ns
        profile.duration_nanos = sampling.duration_ns
    for number, frame in enumerate(graph.frames, 1):
        if frame.module not in mapping_ids:
            mapping_ids[frame.module] = len(mapping_ids) + 1
            profile.mapping.add(
                id=len(mapping_ids), filename=string_index(frame.module), has_functions=True
            )
        profile.function.add(
            id=number, name=string_index(frame.function), filename=string_index(frame.file)
        )
        location = profile.location.add(id=number, mapping_id=mapping_ids[frame.module])
        location.line.add(function_id=number, line=frame.line)
    for path, weight in graph.paths.items():
        sample = profile.sample.add(
            location_id=[frame + 1 for frame in reversed(path)], value=[round(weight)]
        )
        if sampling:
            sample.value.append(round(weight * sampling.period_ns))
    profile.comment.extend(map(string_index, (graph.title, *graph.notes)))
    profile.string_table.extend(strings)
    return gzip.compress(profile.SerializeToString(), mtime=0)
