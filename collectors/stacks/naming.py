"""Turns the addresses that the C unwinder has counted into stacks of named frames.

The result holds every function, file and line as text, so no binary is needed to read it later. The
unwinder calls an ELF file a "module", and a distinct address in one a "location".
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from ...core.notes import Note
from ...core.stacks import (
    TOO_DEEP,
    UNKNOWN,
    Frame,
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
from .owners import Modules, inner_path, name_as_run, owner_of
from .packages import is_packaged

# These follow the enums in native/unwind/profile.h.
_PHASES: tuple[Phase, ...] = ("startup", "run", "load")
_TRAPS: tuple[Trap, ...] = ("", "cpuid", "rdtsc", "syscall", "other")
_CUT_TOO_DEEP = 2

_BATCH_STACKS = 4096
_MANGLED = re.compile(r"_[ZR][\w.$]+")
_DECORATION = re.compile(
    r"^__GI_|(\.(constprop|part|isra|cold|lto_priv|llvm|localalias)(\.\d+)?)+$|@+[A-Z].*"
)


def storable(name: str) -> str:
    """Returns a file's name as valid text. Bytes that are no UTF-8 become `\\xNN`, as in the C core."""
    return os.fsencode(name).decode(errors="backslashreplace")


def plain_symbol(name: str) -> str:
    """Removes a symbol's version, glibc's internal prefix, and the suffix of a compiler's clone."""
    return _DECORATION.sub("", name) or name


def demangle(names: Iterable[str]) -> dict[str, str]:
    """Returns the readable form of each C++ or Rust name. It is empty without binutils' c++filt."""
    mangled = sorted(name for name in names if _MANGLED.fullmatch(name))
    if not mangled or not shutil.which("c++filt"):
        return {}
    # Most profiles have no mangled name, and this import would slow the start of `flame`.
    import subprocess

    done = subprocess.run(
        ["c++filt", "--no-params", "--no-verbose"],
        input="\n".join(mangled),
        capture_output=True,
        text=True,
        errors="replace",
    )
    return dict(zip(mangled, done.stdout.splitlines(), strict=False))


def _function_names(symbols: Iterable[str]) -> dict[str, str]:
    """Returns the name to show for each symbol."""
    plain = {symbol: plain_symbol(symbol) for symbol in symbols}
    readable = demangle(plain.values())
    return {symbol: readable.get(name, name) for symbol, name in plain.items()}


class NamedStack(NamedTuple):
    """A stack, and what the unwinder knew about it that a profile does not store."""

    stack: Stack
    depth: int  # This is its number of frames, not counting inlined functions.
    event: int  # This is the caller's number for what took the sample, such as a kind of OCALL.
    file: int  # This is the caller's number for the file that the thread was using.


class Namer:
    """Names what an unwinder has counted so far. Its stacks' frames are indexes into `builder`."""

    def __init__(
        self,
        unwinder: Unwinder,
        with_lines: bool,
        own: Modules | None = None,
        *,
        run_as: Iterable[str] = (),
    ) -> None:
        """`own` names the files of the enclave's runtime, as `owners.owner_of` needs them.

        `run_as` has the paths by which programs were started, which may be links.
        """
        self.builder = ProfileBuilder()
        self._unwinder = unwinder
        self._runtime_files = own
        self._languages = languages = unwinder.languages() or Languages()
        locations = unwinder.locations(with_lines)
        self._modules = unwinder.modules()
        self._packages = [languages.package_of(path) for path, _, _ in self._modules]
        started = set(run_as)
        if languages.entrypoint:
            started.add(languages.on_host(languages.entrypoint))
        self._file_names = [name_as_run(path, started) for path, _, _ in self._modules]
        names = _function_names(symbol for *_, sources in locations for symbol, _, _ in sources)
        go_places = [languages.places_at(module, address) for module, _, address, _ in locations]
        self._origins = Origins(
            [*languages.places, *chain.from_iterable(go_places)], languages.on_host
        )

        # Each id in the unwinder's stacks becomes a frame, or several where functions are inlined.
        self._frames_by_id: dict[int, tuple[int, ...]] = {
            place_id: (self.builder.frame(self._language_frame(place)),)
            for place, place_id in languages.places.items()
        }
        for location_id, (module, offset, _, sources) in enumerate(locations):
            if places := go_places[location_id]:
                program = self._file_names[module]
                frames = [self._language_frame(place, module=program) for place in places]
            elif module >= 0:
                frames = self._native_frames(module, offset=offset, sources=sources, names=names)
            else:
                frames = [Frame(function=UNKNOWN, module="", owner="unknown")]
            self._frames_by_id[location_id] = tuple(map(self.builder.frame, frames))

    def _native_frames(
        self,
        module: int,
        *,
        offset: int,
        sources: list[tuple[str, str, int]],
        names: Mapping[str, str],
    ) -> list[Frame]:
        """Returns the frame of the function at a location, and of each that is inlined there."""
        path = self._modules[module][0]
        file_name = self._file_names[module]
        package = self._packages[module]
        owner = "library" if package else owner_of(path, self._runtime_files)
        return [
            Frame(
                function=names[symbol] or f"{file_name}+{offset:#x}",
                module=file_name,
                owner=owner,
                file=file,
                line=line,
                inlined=depth > 0,
                package=package,
                packaged=owner == "application" and is_packaged(path),
            )
            for depth, (symbol, file, line) in enumerate(sources)
        ]

    def _language_frame(self, place: Place, module: str = "") -> Frame:
        place = public_place(place, self._languages.on_host)
        package = self._origins.package(place)
        return Frame(
            function=place.function,
            module=module or module_of(place),
            owner="library" if package else "application",
            file=place.file,
            line=place.line,
            inlined=place.inlined,
            language=place.language,
            package=package,
        )

    def stacks(self, first: int, count: int) -> Iterator[NamedStack]:
        """Yields up to `count` of the unwinder's stacks, from the index `first`."""
        for counted in self._unwinder.stacks(first, count):
            packed_ids, details, (stacks_read, squares), samples, request_bytes, host_ns = counted
            pid, phase, by_trap, trap, syscall, cut, event, file = details
            ids = memoryview(packed_ids).cast("I")[::-1].tolist()
            frames = tuple(chain.from_iterable(map(self._frames_by_id.__getitem__, ids)))
            if cut == _CUT_TOO_DEEP:
                marker = Frame(function=TOO_DEEP, module="", owner="unknown")
                frames = (self.builder.frame(marker), *frames)
            stack = Stack(
                frames=frames,
                samples=samples,
                pid=pid,
                phase=_PHASES[phase],
                by_trap=by_trap,
                trap=_TRAPS[trap],
                syscall=syscall,
                cut=bool(cut),
                request_bytes=request_bytes,
                host_s=host_ns / 1e9,
            )
            if stacks_read:
                stack.support = Support(stacks=stacks_read, weight=samples, weight_squares=squares)
            yield NamedStack(stack=stack, depth=len(ids), event=event, file=file)

    def every_stack(self) -> Iterator[NamedStack]:
        first = 0
        while batch := list(self.stacks(first, _BATCH_STACKS)):
            first += len(batch)
            yield from batch

    def profile(self) -> Profile:
        """Returns all of the unwinder's stacks as one profile."""
        deepest = 0
        for named in self.every_stack():
            self.builder.add(named.stack)
            deepest = max(deepest, named.depth)
        profile = self.builder.build()
        if deepest == 1:  # It was recorded without stacks, so nothing was cut off.
            for stack in profile.stacks:
                stack.cut = False
        return self.described(profile)

    def described(self, profile: Profile) -> Profile:
        """Gives a profile the build IDs of its files and the warnings about them, and returns it."""
        profile.build_ids = {
            inner_path(path): build_id.hex() for path, _, build_id in self._modules if build_id
        }
        profile.warnings = [*self._warnings(), *self._languages.notes]
        return profile

    def _warnings(self) -> Iterator[Note]:
        for problem in ("missing", "changed", "stripped"):
            paths = [path for path, state, _ in self._modules if state == problem]
            if problem == "stripped":  # A language's names do not come from its runtime's symbols.
                paths = [path for path in paths if not self._languages.is_runtime(path)]
            # A name in brackets, such as the vDSO's, is not that of a file.
            if paths := [inner_path(path) for path in paths if not path.startswith("[")]:
                yield Note(kind=problem, values=tuple(paths))
