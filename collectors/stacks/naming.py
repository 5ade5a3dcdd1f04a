"""From the unwinder's addresses to named stacks, which need no binary to be read again."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ...core.notes import Note
from ...core.stacks import (
    TOO_DEEP,
    UNKNOWN,
    Frame,
    Owner,
    Phase,
    Profile,
    ProfileBuilder,
    Stack,
    Support,
    Trap,
)
from .._native import Unwinder
from .languages.helper import Languages
from .languages.origins import Origins, module_of, public_place
from .languages.reading import Place
from .owners import Modules, inner_path, owner_of

# In the order of the C enums.
_PHASES: tuple[Phase, ...] = ("startup", "run", "load")
_TRAPS: tuple[Trap, ...] = ("", "cpuid", "rdtsc", "syscall", "other")
_CUT_TOO_DEEP = 2

_BATCH_STACKS = 4096
_MANGLED = re.compile(r"_[ZR][\w.$]+")
_DECORATION = re.compile(
    r"^__GI_|(\.(constprop|part|isra|cold|lto_priv|llvm|localalias)(\.\d+)?)+$|@+[A-Z].*"
)


def storable(name: str) -> str:
    """A name from the file system as valid text. Other bytes become `\\xNN`, as in the C core."""
    return os.fsencode(name).decode(errors="backslashreplace")


def plain_symbol(name: str) -> str:
    """Without a symbol version, glibc's internal prefix, or the suffix of a copy that the compiler made."""
    return _DECORATION.sub("", name) or name


def demangle(names: Iterable[str]) -> dict[str, str]:
    """C++ and Rust names, through binutils. Without it they stay mangled."""
    mangled = sorted(name for name in names if _MANGLED.fullmatch(name))
    if not mangled or not shutil.which("c++filt"):
        return {}
    import subprocess  # most profiles have no mangled name, and `flame` counts milliseconds

    done = subprocess.run(
        ["c++filt", "--no-params", "--no-verbose"],
        input="\n".join(mangled),
        capture_output=True,
        text=True,
        errors="replace",
    )
    return dict(zip(mangled, done.stdout.splitlines(), strict=False))


class NamedStack(NamedTuple):
    stack: Stack
    depth: int  # before inlining
    event: int  # these two are the numbers that the stack was counted with
    file: int


class Namer:
    """Names what an unwinder has counted so far."""

    def __init__(self, unwinder: Unwinder, with_lines: bool, own: Modules | None = None) -> None:
        self.builder = ProfileBuilder()
        self._unwinder = unwinder
        locations = unwinder.locations(with_lines)
        self._modules = unwinder.modules()
        symbols = {name: plain_symbol(name) for *_, sources in locations for name, _, _ in sources}
        readable = demangle(symbols.values())
        self._languages = languages = unwinder.languages() or Languages()
        places = [languages.places_at(module, address) for module, _, address, _ in locations]
        origins = Origins([*languages.places, *chain.from_iterable(places)], languages.on_host)
        packages = [languages.package_of(path) for path, *_ in self._modules]

        def native(
            module: int, offset: int, sources: list[tuple[str, str, int]]
        ) -> Iterator[Frame]:
            path, package = self._modules[module][0], packages[module]
            name, owner = path.rpartition("/")[2], "library" if package else owner_of(path, own)
            for depth, (symbol, file, line) in enumerate(sources):
                function = readable.get(symbols[symbol], symbols[symbol]) or f"{name}+{offset:#x}"
                yield Frame(function, name, owner, file, line, depth > 0, package=package)

        def of_language(place: Place, module: str = "") -> Frame:
            place = public_place(place, languages.on_host)
            package = origins.package(place)
            whose: Owner = "library" if package else "application"
            where = (place.file, place.line, place.inlined)
            return Frame(
                place.function, module or module_of(place), whose, *where, place.language, package
            )

        self._frames: dict[int, tuple[int, ...]] = {
            number: (self.builder.frame(of_language(place)),)
            for place, number in languages.places.items()
        }
        for number, (module, offset, _, sources) in enumerate(locations):
            frames: Iterable[Frame] = [Frame(UNKNOWN, "", "unknown")]
            if places[number]:
                program = self._modules[module][0].rpartition("/")[2]
                frames = [of_language(place, program) for place in places[number]]
            elif module >= 0:
                frames = native(module, offset, sources)
            self._frames[number] = tuple(map(self.builder.frame, frames))

    def stacks(self, first: int, count: int) -> Iterator[NamedStack]:
        for counted in self._unwinder.stacks(first, count):
            packed, details, (stacks_read, squares), samples, request_bytes, host_ns = counted
            pid, phase, by_trap, trap, syscall, cut, event, file = details
            locations = memoryview(packed).cast("I")[::-1].tolist()
            frames = tuple(chain.from_iterable(map(self._frames.__getitem__, locations)))
            if cut == _CUT_TOO_DEEP:
                frames = (self.builder.frame(Frame(TOO_DEEP, "", "unknown")), *frames)
            kind = (_PHASES[phase], by_trap, _TRAPS[trap], syscall, bool(cut))
            stack = Stack(frames, samples, pid, *kind, request_bytes, host_ns / 1e9)
            if stacks_read:
                stack.support = Support(stacks=stacks_read, weight=samples, weight_squares=squares)
            yield NamedStack(stack, len(locations), event, file)

    def every_stack(self) -> Iterator[NamedStack]:
        first = 0
        while batch := list(self.stacks(first, _BATCH_STACKS)):
            first += len(batch)
            yield from batch

    def profile(self) -> Profile:
        deepest = 0
        for named in self.every_stack():
            self.builder.add(named.stack)
            deepest = max(deepest, named.depth)
        profile = self.builder.build()
        if deepest == 1:  # recorded without stacks, so nothing was cut off
            for stack in profile.stacks:
                stack.cut = False
        return self.described(profile)

    def described(self, profile: Profile) -> Profile:
        profile.build_ids = {inner_path(path): id_.hex() for path, _, id_ in self._modules if id_}
        profile.warnings = [*self._warnings(), *self._languages.notes]
        return profile

    def _warnings(self) -> Iterator[Note]:
        for problem in ("missing", "changed", "stripped"):
            paths = [path for path, state, _ in self._modules if state == problem]
            if problem == "stripped":  # a language's names come from elsewhere
                paths = [path for path in paths if not self._languages.is_runtime(path)]
            if paths := [inner_path(path) for path in paths if not path.startswith("[")]:
                yield Note(kind=problem, values=tuple(paths))
