"""Which manifest keys each version of Gramine knows."""

import re

Version = tuple[int, int]
NEWEST: Version = (1, 9)


def version_tuple(version: str | None) -> Version:
    """An unknown version is taken to be the newest."""
    match = re.search(r"(\d+)\.(\d+)", version or "")
    return (int(match[1]), int(match[2])) if match else NEWEST
