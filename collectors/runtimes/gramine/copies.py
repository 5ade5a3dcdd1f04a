"""Manifests of ours, which run in place of the user's and never change the user's files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ....core.memory import MemoryProfile
from ....core.notes import Note, Warnings
from ....manifests import mounts, relocation, signing
from ....manifests.install import Install
from ....manifests.manifest import Manifest
from ...running.execution import Instrument, RunResult
from ...running.process import Workspace
from .throwaway_files import ThrowawayFiles

# Either variable makes Gramine's launcher put another program in front.
UNSET = ("GDB", "PERF")


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy:
    """Gramine is given `prefix` in place of the application's name."""

    prefix: Path
    manifest: Manifest
    scratch: Path  # holds the empty folders that stand for sealed mounts
    files: ThrowawayFiles | None  # None for a program of sgxprof's own

    @classmethod
    def write(
        cls,
        workspace: Workspace,
        manifest: Manifest,
        signer: Install | None,
        *,
        files: ThrowawayFiles | None = None,
    ) -> Copy:
        """Writes the manifest, and signs it with a throwaway key unless `signer` is None."""
        prefix = workspace.folder / f"copy{next(workspace.numbers)}"
        scratch = workspace.folder / "scratch"
        if files:
            root = files.root_in(workspace.folder)
            manifest = relocation.relocated(manifest, writable=files.writable, root=root)
        manifest = mounts.with_scratch_mounts(manifest, scratch)
        if manifest.find("loader.log_file"):
            manifest = manifest.changed({"loader.log_file": f"{prefix}.log"})
        if signer:
            signing.sign_copy(manifest, prefix, signer)
        else:
            signing.write_copy(manifest, prefix)
        return cls(prefix=prefix, manifest=manifest, scratch=scratch, files=files)

    def reset(self) -> None:
        mounts.empty_scratch(self.manifest, self.scratch)
        if self.files:
            self.files.tree.reset()


class WrittenCopies:
    """Keeps the copies that have been written, since signing one takes as long as a short run."""

    def __init__(self) -> None:
        self._copies: dict[tuple[Path, str, Install | None, ThrowawayFiles | None], Copy] = {}

    def get(
        self,
        workspace: Workspace,
        manifest: Manifest,
        signer: Install | None,
        *,
        files: ThrowawayFiles | None,
    ) -> Copy:
        """Returns what `Copy.write` does, and calls that only for a copy that is new."""
        key = workspace.folder, repr(manifest.data), signer, files
        if key not in self._copies:
            self._copies[key] = Copy.write(workspace, manifest, signer, files=files)
        return self._copies[key]


class RealPaths(Instrument):
    """Names the user's files, in what a run found, in place of their throwaway copies.

    It must be the last of a run's instruments.
    """

    def __init__(self, root: Path) -> None:
        self._root = str(root)

    def _real(self, path: str) -> str:
        return path.removeprefix(self._root) or path

    def finish(self, result: RunResult) -> None:
        for use in result.run.probe.files if result.run.probe else ():
            use.path = self._real(use.path)
        if result.memory:
            self._name_real_files(result.memory)
        for profile in result.profiles.values():
            for stack in (*profile.stacks, *profile.stuck):
                stack.file = self._real(stack.file)
            profile.build_ids = {self._real(path): id_ for path, id_ in profile.build_ids.items()}
            profile.warnings = self._real_warnings(profile.warnings)

    def _name_real_files(self, memory: MemoryProfile) -> None:
        memory.warnings = self._real_warnings(memory.warnings)
        for process in memory.processes:
            for snapshot in (process.peak, process.refused and process.refused.snapshot):
                for region in snapshot.regions if snapshot else ():
                    region.name = self._real(region.name)

    def _real_warnings(self, warnings: Warnings) -> Warnings:
        return [
            Note(kind=warning.kind, values=tuple(map(self._real, warning.values)))
            if isinstance(warning, Note)
            else warning
            for warning in warnings
        ]
