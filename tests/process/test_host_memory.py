"""A program that Linux kills for memory. The kill is the program's own, and its count is given."""

import itertools
from pathlib import Path

import pytest

from sgxprof.collectors.host import free_memory


@pytest.mark.parametrize("further_kills", [0, 1])
def test_the_host_is_blamed_only_if_linux_has_counted_a_kill(cli, monkeypatch, further_kills):
    counts = itertools.count(7, further_kills)
    monkeypatch.setattr(free_memory, "kill_count", lambda: next(counts))
    cli("record", "-o", "run", "--yes", "--", "sh", "-c", "echo >> runs; kill -KILL $$")
    failed = cli("explain", "run", "--format", "json").json["failed"]
    assert ("the host ran out of memory" in failed["reason"]) == bool(further_kills)
    if further_kills:
        assert (failed["shortage"], Path("runs").read_text()) == ("host", "\n")
