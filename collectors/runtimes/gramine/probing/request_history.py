"""Works out what a server's threads did during one slow exchange.

Two recent histories are joined. The probe keeps *slices* of each thread's time, with the CPU time
and the OCALL that ended each. In a debug enclave, the unwinder also says when it read which stack.
An exchange belongs to the thread that reads it until its first read, also while it waits in the
socket, and from then on to the thread that writes the reply.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

from msgspec.structs import replace

from .....core.requests import ExchangeWork, Pause, SlowExchange, StackShare, WaitState
from .memory import EVENT_KINDS, PERIOD_NS, TICK, TRAP, GramineProbeMemory
from .request_memory import SLICES, TIMED_KINDS, WAIT_STATES, RequestRecord, SliceRecord

_MOST_RECENT_STACKS = 65536
_MOST_CLOCK_POINTS = 16384
# These limits bound the size of a recording. What they leave out is too small to explain anything.
_MOST_STACKS = 40
_MOST_PAUSES = 8
_SHORTEST_PAUSE_S = 50e-6
# Other threads are looked at during the waits that last at least this long.
_LONG_WAIT_NS = 500_000
_WAITS_FOR_OTHERS = ("events", "lock", "sleep", "unseen")

_Profile = Literal["time", "calls", "traps"]
_Amounts = dict[tuple[_Profile, int], float]


class StackEvent(NamedTuple):
    """`struct sgxprof_event`: a stack that was read, which stands for `weight` events."""

    time_ns: int
    weight: int
    host_ns: int
    stack: int
    source: int

    @property
    def slot(self) -> int:
        return self.source // EVENT_KINDS

    @property
    def kind(self) -> int:
        return self.source % EVENT_KINDS

    @property
    def profile(self) -> _Profile:
        if self.kind == TICK:
            return "time"
        return "traps" if self.kind == TRAP else "calls"


class RecentStacks:
    """Keeps the latest stacks, and the points that tie the timeline's clock to CLOCK_MONOTONIC."""

    def __init__(self) -> None:
        self.events = deque[tuple[int, ...]](maxlen=_MOST_RECENT_STACKS)
        self.clock_points = deque[tuple[int, float]](maxlen=_MOST_CLOCK_POINTS)

    def add(self, events: Iterable[tuple[int, ...]], *, time_ns: int, clock_s: float) -> None:
        self.events.extend(events)
        self.clock_points.append((time_ns, clock_s))


class _Piece(NamedTuple):
    """The head or the tail of a slice. Its amounts are taken to be spread evenly over it."""

    start_ns: int
    end_ns: int
    running_ns: float
    waiting_ns: float
    queued_ns: float
    held_ns: float
    ocalls: int
    replies: int
    whole: SliceRecord


def _state_of(whole: SliceRecord) -> WaitState:
    state: WaitState = WAIT_STATES[whole.wait % len(WAIT_STATES)]
    return state


def _pieces_of(whole: SliceRecord) -> Iterator[_Piece]:
    """Divide a slice's time off the CPU between waits in OCALLs and the lack of a core."""
    head_ns = whole.tail_ns - whole.start_ns
    tail_ns = whole.end_ns - whole.tail_ns
    # A thread is held between OCALLs. If the tail is that time, it has all that fits into it.
    tail_held_ns = 0 if whole.call else min(whole.held_ns, tail_ns)
    head_held_ns = whole.held_ns - tail_held_ns
    head_free_ns = max(head_ns - head_held_ns, 0)
    tail_free_ns = tail_ns - tail_held_ns
    off_ns = max(head_free_ns + tail_free_ns - whole.cpu_ns, 0)
    # The head is short, so a long time off the CPU can only be in the tail.
    if whole.call:
        tail_off_ns = min(off_ns, tail_free_ns)
    else:
        tail_off_ns = min(max(off_ns - whole.host_ns, 0), tail_free_ns)
    head_off_ns = off_ns - tail_off_ns
    head_waiting_ns = min(head_off_ns, whole.host_ns) if whole.blocks else 0
    tail_waiting_ns = tail_off_ns if whole.call and whole.blocks else 0
    # The host's own work in a call, such as writing a file, is time that the enclave waits for.
    host_work_ns = tail_free_ns - tail_off_ns if _state_of(whole) == "io" else 0
    yield _Piece(
        start_ns=whole.start_ns,
        end_ns=whole.tail_ns,
        running_ns=head_free_ns - head_off_ns,
        # A slice most often ends in the kind of call that takes most of its time.
        waiting_ns=head_waiting_ns if whole.call else 0,
        queued_ns=head_off_ns - head_waiting_ns,
        held_ns=head_held_ns,
        ocalls=whole.ocalls,
        replies=whole.replies,
        whole=whole,
    )
    yield _Piece(
        start_ns=whole.tail_ns,
        end_ns=whole.end_ns,
        running_ns=tail_free_ns - tail_off_ns - host_work_ns,
        waiting_ns=tail_waiting_ns + host_work_ns,
        queued_ns=tail_off_ns - tail_waiting_ns,
        held_ns=tail_held_ns,
        ocalls=0,
        replies=0,
        whole=whole,
    )


class _Period(NamedTuple):
    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return max(self.end_ns - self.start_ns, 0)

    def cut(self, start_ns: int, end_ns: int) -> _Period:
        return _Period(max(self.start_ns, start_ns), min(self.end_ns, end_ns))


class _Pauses:
    """Adds up the waits of one exchange by their kind and their place."""

    def __init__(self) -> None:
        self._by_place: dict[tuple[object, ...], Pause] = {}
        self._meanwhile: dict[tuple[object, ...], _Amounts] = defaultdict(dict)

    def add(self, pause: Pause, meanwhile: _Amounts | None = None) -> None:
        place = (pause.state, pause.ocall, pause.file, pause.stack)
        total = self._by_place.setdefault(place, pause)
        if total is not pause:
            total.seconds += pause.seconds
            total.others_delayed_s += pause.others_delayed_s
        for key, seconds in (meanwhile or {}).items():
            self._meanwhile[place][key] = self._meanwhile[place].get(key, 0) + seconds

    def longest(self) -> list[Pause]:
        pauses = [
            replace(pause, meanwhile=_largest(self._meanwhile[place]))
            for place, pause in self._by_place.items()
            if pause.seconds >= _SHORTEST_PAUSE_S
        ]
        return sorted(pauses, key=lambda pause: -pause.seconds)[:_MOST_PAUSES]


def _largest(amounts: _Amounts) -> list[StackShare]:
    ranked = sorted(amounts.items(), key=itemgetter(1), reverse=True)[:_MOST_STACKS]
    return [StackShare(profile, stack, amount) for (profile, stack), amount in ranked if amount]


class History:
    """A copy of the recent slices and stacks, in which exchanges can be looked up."""

    def __init__(self, memory: GramineProbeMemory, recent: RecentStacks) -> None:
        self.slices_read = 0  # This counts the work of all look-ups so far.
        self._ocall_kinds = memory.ocall_kinds
        self._paths = {number: use.path for number, use in memory.files().items()}
        self._clock_points = list(recent.clock_points.copy())
        self._events = sorted(map(StackEvent._make, recent.events.copy()))
        self._slices: dict[int, list[SliceRecord]] = defaultdict(list)
        ring = type(memory.requests.slices).from_buffer_copy(memory.requests.slices)
        used = ring[: min(memory.requests.slice_count, SLICES)]
        for whole in sorted(used, key=attrgetter("end_ns")):
            # An entry that the probe is writing has a mix of old and new times.
            if 0 < whole.start_ns <= whole.tail_ns <= whole.end_ns:
                self._slices[whole.slot].append(whole)

    def explain(self, request: RequestRecord) -> SlowExchange:
        work = ExchangeWork()
        stacks: _Amounts = defaultdict(float)
        pauses = _Pauses()
        woken_ns = max(request.woken_ns, request.start_ns)
        pauses.add(Pause(state="queued", seconds=(woken_ns - request.start_ns) / 1e9))
        periods = (
            (request.reader, _Period(woken_ns, request.read_ns)),
            (request.writer, _Period(request.read_ns, request.end_ns)),
        )
        for slot, period in periods:
            self._add_slices(slot, period, work=work, pauses=pauses)
            for event in self._events_in(period):
                if event.slot == slot:
                    stacks[event.profile, event.stack] += event.weight
        served = next(self._pieces_in(request.writer, _Period(woken_ns, request.end_ns)), None)
        return SlowExchange(
            start_s=self._clock_s(request.start_ns),
            duration_s=request.duration_ns / 1e9,
            kind=TIMED_KINDS[request.kind],
            pid=served.whole.pid if served else None,
            slot=served.whole.number if served else None,
            work=replace(work, stacks=_largest(stacks)),
            pauses=pauses.longest(),
        )

    def _add_slices(
        self, slot: int, period: _Period, *, work: ExchangeWork, pauses: _Pauses
    ) -> None:
        seen_from_ns = period.end_ns
        for piece in self._pieces_in(slot, period):
            whole = piece.whole
            part = period.cut(piece.start_ns, piece.end_ns)
            seen_from_ns = min(seen_from_ns, part.start_ns)
            share = part.length_ns / (piece.end_ns - piece.start_ns)
            share_of_cpu = min(share * piece.running_ns / max(whole.cpu_ns, 1), 1)
            work.seconds += share * piece.running_ns / 1e9
            work.ocalls += share * piece.ocalls
            work.replies += share * piece.replies
            work.traps += share_of_cpu * whole.traps
            work.faults += share_of_cpu * whole.faults
            pauses.add(Pause(state="queued", seconds=share * piece.queued_ns / 1e9))
            if piece.waiting_ns:
                pause = self._pause_in_call(whole, seconds=share * piece.waiting_ns / 1e9)
                self._add_wait(pause, slot=slot, period=part, pauses=pauses)
        unseen = period.cut(period.start_ns, seen_from_ns)
        pause = Pause(state="unseen", seconds=unseen.length_ns / 1e9)
        self._add_wait(pause, slot=slot, period=unseen, pauses=pauses)

    def _pause_in_call(self, whole: SliceRecord, *, seconds: float) -> Pause:
        state = _state_of(whole)
        if state == "queued":
            return Pause(state=state, seconds=seconds)
        kind = whole.call - 1
        # A call's stack is asked for as soon as the call has returned.
        first = bisect_left(self._events, whole.end_ns, key=attrgetter("time_ns"))
        stack = None
        for event in self._events[first : first + len(self._slices)]:
            is_same_call = event.host_ns == whole.end_ns - whole.tail_ns
            if event.source == whole.slot * EVENT_KINDS + kind and is_same_call:
                stack = event.stack
        return Pause(
            state=state,
            seconds=seconds,
            ocall=self._ocall_kinds[kind % len(self._ocall_kinds)],
            file=self._paths.get(whole.file, "") if state == "io" else "",
            stack=stack,
        )

    def _add_wait(self, pause: Pause, *, slot: int, period: _Period, pauses: _Pauses) -> None:
        """Add a pause, with what the other threads did if it may be they who were waited for."""
        if pause.state not in _WAITS_FOR_OTHERS or period.length_ns < _LONG_WAIT_NS:
            pauses.add(pause)
            return
        others = self._neighbours(slot)
        for other in others:
            delayed_ns = 0.0
            for piece in self._pieces_in(other, period):
                part = period.cut(piece.start_ns, piece.end_ns)
                share = part.length_ns / (piece.end_ns - piece.start_ns)
                delayed_ns += share * (piece.queued_ns + piece.held_ns)
                if _state_of(piece.whole) == "queued":
                    delayed_ns += share * piece.waiting_ns
            pause.others_delayed_s = max(pause.others_delayed_s, delayed_ns / 1e9)
        meanwhile: _Amounts = defaultdict(float)
        for event in self._events_in(period):
            if event.slot not in others or event.kind == TRAP:
                continue
            length_ns = event.weight * PERIOD_NS if event.kind == TICK else event.host_ns
            if event.kind != TICK:
                length_ns = period.cut(event.time_ns - length_ns, event.time_ns).length_ns
            meanwhile[event.profile, event.stack] += length_ns / 1e9
        pauses.add(pause, meanwhile)

    def _neighbours(self, slot: int) -> set[int]:
        """Return the other thread slots of the same process."""
        pids = {index: slices[-1].pid for index, slices in self._slices.items()}
        return {index for index, pid in pids.items() if pid == pids.get(slot)} - {slot}

    def _pieces_in(self, slot: int, period: _Period) -> Iterator[_Piece]:
        slices: Sequence[SliceRecord] = self._slices.get(slot, ())
        first = bisect_right(slices, period.start_ns, key=attrgetter("end_ns"))
        for index in range(first, len(slices)):
            if slices[index].start_ns >= period.end_ns:
                return
            self.slices_read += 1
            for piece in _pieces_of(slices[index]):
                if period.cut(piece.start_ns, piece.end_ns).length_ns:
                    yield piece

    def _events_in(self, period: _Period) -> list[StackEvent]:
        first = bisect_left(self._events, period.start_ns, key=attrgetter("time_ns"))
        end = bisect_right(self._events, period.end_ns, key=attrgetter("time_ns"))
        return self._events[first:end]

    def _clock_s(self, time_ns: int) -> float:
        """Return the timeline's time, from the first point of its clock that is not earlier."""
        index = bisect_left(self._clock_points, time_ns, key=itemgetter(0))
        point_ns, point_s = self._clock_points[min(index, len(self._clock_points) - 1)]
        earliest_s = self._clock_points[index - 1][1] if index else 0
        return max(point_s - (point_ns - time_ns) / 1e9, earliest_s)


def renumbered(exchange: SlowExchange, stack_indexes: Mapping[int, int]) -> SlowExchange:
    """Return the exchange with the profiles' indexes of its stacks in place of the unwinder's."""

    def shares(stacks: list[StackShare]) -> list[StackShare]:
        return [
            replace(share, stack=stack_indexes[share.stack])
            for share in stacks
            if share.stack in stack_indexes
        ]

    pauses = [
        replace(
            pause,
            stack=None if pause.stack is None else stack_indexes.get(pause.stack),
            meanwhile=shares(pause.meanwhile),
        )
        for pause in exchange.pauses
    ]
    work = replace(exchange.work, stacks=shares(exchange.work.stacks))
    return replace(exchange, work=work, pauses=pauses)
