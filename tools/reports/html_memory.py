"""Turns what fills an enclave into the shapes and words that templates/memory.html shows."""

from __future__ import annotations

from dataclasses import dataclass

from ...analyzers.memory import curves
from ...analyzers.result import Memory
from ...core.units import format_size, format_time
from . import memory_wording

_MAX_ROWS = 12
_CELLS = 300
_CHART_HEIGHT = 99


@dataclass(frozen=True, kw_only=True)
class OwnerBar:
    """A row of the table. The widths are percentages of the peak."""

    name: str
    reserved: str
    used: str
    reasons: str
    reserved_percent: float = 0
    used_percent: float = 0


@dataclass(frozen=True, kw_only=True)
class MemorySection:
    """The section on memory of an HTML report."""

    title: str
    bars: list[OwnerBar]
    remarks: list[str]
    # The SVG path of each curve over time, by its label. All have one scale.
    paths: dict[str, str]
    view_box: str
    end_label: str

    @classmethod
    def of(cls, memory: Memory) -> MemorySection | None:
        """Returns the section, or None if memory was not recorded."""
        if not memory.owners:
            return None
        return cls(
            title=memory_wording.title(memory),
            bars=_bars(memory),
            remarks=memory_wording.remarks(memory, with_any_growth=True),
            paths=_paths(memory),
            view_box=f"0 0 {_CELLS} {_CHART_HEIGHT}",
            end_label=format_time(memory.over_time[-1].at_s) if memory.over_time else "",
        )


def _bars(memory: Memory) -> list[OwnerBar]:
    owners = memory_wording.shown_owners(memory, max_rows=_MAX_ROWS)
    whole_bytes = max(memory.peak_bytes or 0, memory.owners[0].bytes)
    _, *rows = memory_wording.rows(memory, max_rows=_MAX_ROWS)
    bars = []
    for position, (name, reserved, used, reasons) in enumerate(rows):
        owner = owners[position] if position < len(owners) else None
        bars.append(
            OwnerBar(
                name=name,
                reserved=reserved,
                used=used,
                reasons=reasons,
                reserved_percent=round(100 * owner.bytes / whole_bytes, 2) if owner else 0,
                used_percent=round(100 * (owner.touched_bytes or 0) / whole_bytes, 2)
                if owner
                else 0,
            )
        )
    return bars


def _paths(memory: Memory) -> dict[str, str]:
    sizes_by_name = curves.in_cells(memory.over_time, cells=_CELLS)
    highest = max(map(max, sizes_by_name.values()), default=0)
    paths = {}
    for name, sizes in sizes_by_name.items():
        heights = (round(_CHART_HEIGHT * size_bytes / highest) for size_bytes in sizes)
        steps = "".join(f"V{_CHART_HEIGHT - height}h1" for height in heights)
        label = f"{name}, up to {format_size(max(sizes))}"
        paths[label] = f"M0 {_CHART_HEIGHT}{steps}V{_CHART_HEIGHT}z"
    return paths
