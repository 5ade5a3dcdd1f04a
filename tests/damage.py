"""Edits the values in a recording's files at random, as a hand or a faulty tool might."""

import gzip
import json
from collections import defaultdict

NUMBERS = (0, 0, -1, -(10**6), 1, 99999, 10**12, 2**63, 10**400, 1e308, 1e14, 1e-320, 1e-30, 0.5)
TEXTS = ("", "x", "{0} %s", "a\nb", "\0")
COMMANDS = (
    ("explain",),
    ("explain", "-o", "out.html"),
    ("explain", "--format=json"),
    ("explain", "--format=markdown"),
    ("timeline",),
    ("timeline", "-o", "out.json"),
    ("flame", "-o", "out.svg"),
    ("flame", "--view=ocalls", "--weight=time", "--format=pprof", "-o", "out.pb.gz"),
    ("flame", "--format=speedscope", "-o", "out.speedscope.json"),
)


def read(path):
    return json.loads(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    )


def write(path, data):
    text = json.dumps(data).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def _fields(value, field, found):
    """Groups the places in a file by field. Frames, stacks and tracks are arrays of fields."""
    is_record = isinstance(value, list) and len({type(inner) for inner in value}) > 1
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        name = f"{field}/{key if isinstance(value, dict) or is_record else '*'}"
        found[name].append((value, key))
        if isinstance(inner, dict | list):
            _fields(inner, name, found)
    return found


def _edited(value, random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice([*NUMBERS, -value, None])
    if isinstance(value, list):
        return random.choice([[], value[:1], value[1:], value * 2, value[::-1]])
    if isinstance(value, dict):
        return random.choice([{}, None, dict(list(value.items())[1:])])
    return random.choice(TEXTS)


def edit(folder, random):
    """Changes one field, in one place or in all that have it, and returns what was done."""
    files = sorted(folder.rglob("*.json*"))
    path = random.choice([*files, *[folder / "recording.json"] * len(files)])
    data = read(path)
    name, places = random.choice(sorted(_fields(data, "", defaultdict(list)).items()))
    holder, key = random.choice(places)
    new = _edited(holder[key], random)
    places = random.choice([places, [(holder, key)]])
    for holder, key in places:
        holder[key] = new
    write(path, data)
    return f"{path.name}: {name} = {str(new)[:30]} in {len(places)} places"
