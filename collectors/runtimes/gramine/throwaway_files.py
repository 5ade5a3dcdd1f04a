"""Chooses which of the user's files a copy of a Gramine program gets throwaway copies of."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from ....core.errors import RunError, remedy_for
from ....core.recording import RUNS_FOLDER
from ....core.units import MIB, format_size
from ....manifests import mounts, relocation
from ....manifests.install import Install
from ....manifests.manifest import Manifest
from ...running import confinement
from ...running.effects import Effects, is_harmless
from ...running.throwaway import ThrowawayTree, is_pseudo

# Gramine lets a program remove or rename a trusted file. Those in the program's own folder are
# copied too, so that its input is still there for a copy, unless they come to more than this.
_MOST_TRUSTED_BYTES = 32 * MIB
# The files exist twice, in the snapshot and in the tree, and the program needs room to write.
_SHARE_OF_FREE_SPACE = 1 / 4


def _absolute(path: str) -> Path:
    """Gramine resolves `..` by the text of a path alone."""
    return Path(os.path.abspath(path))  # noqa: PTH100


class ThrowawayFiles:
    """The files of all the copies that one command runs."""

    def __init__(self, manifest: Manifest, *, install: Install, limit_bytes: int) -> None:
        self._manifest, self._install, self._limit_bytes = manifest, install, limit_bytes
        sealed = mounts.sealed_paths(manifest)
        self.writable = [path for path in mounts.writable_paths(manifest) if path not in sealed]
        self._tree: ThrowawayTree | None = None
        self._failure: OSError | None = None
        self._too_large: list[str] = []  # the writable paths of which a copy has only a link
        self._has_uncopyable = False  # some are devices or system folders
        self._has_linked_trusted_files = False  # which become writable if they are renamed

    @property
    def links_to_writable_files(self) -> bool:
        """Says whether Gramine's own rules could let a copy write to a real file."""
        return bool(self._too_large or self._has_uncopyable or self._has_linked_trusted_files)

    @staticmethod
    def root_in(workspace_folder: Path) -> Path:
        return ThrowawayTree(workspace_folder / "files").root

    @property
    def is_saved(self) -> bool:
        return self._tree is not None or self._failure is not None

    @property
    def tree(self) -> ThrowawayTree:
        if self._tree is None:
            assert self._failure
            raise RunError(
                f"the files that it may write could not be copied ({self._failure.strerror})",
                remedy_for(
                    self._failure,
                    otherwise="Free some space, or set TMPDIR to a folder that has more.",
                ),
            )
        return self._tree

    def are_reached_by(self, shell_command: str) -> bool:
        """Says whether a command could change the user's files even if it ran among the copies."""
        sealed = mounts.sealed_paths(self._manifest)
        names_absolute_path = any(
            spelling in shell_command for spelling in (str(Path.cwd()), "~", "$HOME", "${HOME")
        )
        has_absolute_mount = any(path.startswith("/") for path in self.writable)
        return bool(names_absolute_path or has_absolute_mount or sealed or self._too_large)

    def save(self, workspace_folder: Path) -> None:
        """Takes the snapshot. If that fails, only the runs that need it are lost."""
        folder = workspace_folder / "files"
        shutil.rmtree(folder, ignore_errors=True)
        tree = ThrowawayTree(folder, left_out={workspace_folder, RUNS_FOLDER.resolve()})
        free_bytes = shutil.disk_usage(workspace_folder).free
        self._limit_bytes = min(self._limit_bytes, int(free_bytes * _SHARE_OF_FREE_SPACE))
        try:
            self._choose(tree)
            tree.save()
            self._bind_encrypted_files(tree, scratch=workspace_folder)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            self._tree, self._failure = None, error
        else:
            self._tree, self._failure = tree, None

    def forget(self) -> None:
        """Has the next run take a new snapshot, since this one no longer holds what it needs."""
        self._tree = self._failure = None

    def _choose(self, tree: ThrowawayTree) -> None:
        moved_mounts = list(map(Path, relocation.moved_mount_paths(self._manifest, self.writable)))
        for folder in (Path.cwd(), *moved_mounts):
            tree.include_folder(folder)
        self._too_large, self._has_uncopyable = [], False
        for path in self.writable:
            if path.startswith("dev:"):
                device = path.removeprefix("dev:")
                self._has_uncopyable |= device != "tty" and not is_harmless(device)
                continue
            tree.include_folder(_absolute(path).parent)
            room_bytes = self._limit_bytes - tree.used_bytes
            if is_pseudo(_absolute(path)) or path in mounts.system_paths(self._manifest):
                self._has_uncopyable |= not is_harmless(path)
            elif not tree.include([_absolute(path)], limit_bytes=room_bytes):
                self._too_large.append(path)
        self._include_trusted_files(tree, moved_mounts=moved_mounts)

    def _include_trusted_files(self, tree: ThrowawayTree, *, moved_mounts: list[Path]) -> None:
        paths, here = list(map(mounts.host_path, self._manifest.trusted_files)), Path.cwd()
        relative = [_absolute(path) for path in paths if not path.startswith("/")]
        own = [path for path in relative if Path(os.path.realpath(path)).is_relative_to(here)]
        room_bytes = min(_MOST_TRUSTED_BYTES, self._limit_bytes - tree.used_bytes)
        if not tree.include(own, limit_bytes=room_bytes):
            tree.include([path for path in own if path.parent == here], limit_bytes=room_bytes)
        absolute = (Path(path) for path in paths if moved_mounts and path.startswith("/"))
        moved = [path for path in absolute if any(map(path.is_relative_to, moved_mounts))]
        self._has_linked_trusted_files = any(map(tree.has_movable_link, relative + moved))

    def _bind_encrypted_files(self, tree: ThrowawayTree, *, scratch: Path) -> None:
        """An encrypted file holds its own path, so one with an absolute path is encrypted again."""
        for path, key in mounts.keys_of_encrypted_paths(self._manifest).items():
            if not path.startswith("/"):
                continue
            mount, real_mount = _absolute(path), Path(os.path.realpath(path))
            for real_path, saved in tree.saved_files(below=real_mount):
                new_path = tree.inside(mount / real_path.relative_to(real_mount))
                with contextlib.suppress(RunError):  # the program cannot read that file either
                    self._encrypt_for(saved, new_path=new_path, key=key, scratch=scratch)
        shutil.rmtree(tree.root, ignore_errors=True)

    def _encrypt_for(self, file: Path, *, new_path: Path, key: bytes, scratch: Path) -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            key_file, plain = Path(folder, "key"), Path(folder, "plain")
            key_file.write_bytes(key)
            new_path.parent.mkdir(parents=True, exist_ok=True)
            tool = "gramine-sgx-pf-crypt"
            self._install.run_tool(tool, "decrypt", "-w", key_file, "-i", file, "-o", plain)
            self._install.run_tool(tool, "encrypt", "-w", key_file, "-i", plain, "-o", new_path)
            shutil.copystat(file, new_path)
            new_path.replace(file)

    def problem(self, first_run: Effects | None) -> tuple[str, str] | None:
        """Says why no copy can run on these files, and the remedy.

        A path that is too large to copy is left read-only. That will do only if the user's own
        run is known to have changed nothing there.
        """
        if not (confinement.landlock_version() or confinement.has_seccomp()):
            return (
                "neither Landlock nor seccomp is permitted here, to keep a copy from your files",
                "Allow one of them in the container's policy, or sign your enclave with sgx.debug.",
            )
        if self._has_uncopyable and not confinement.landlock_version():
            return (
                "the manifest lets the program write to devices or system folders, and this kernel "
                "has no Landlock to keep a copy from that",
                'Use sgx.file_check_policy = "strict", or Linux 5.13 or later.',
            )
        if not self._too_large or (confinement.landlock_version() and self._only_read(first_run)):
            return None
        return (
            f"the files that it may write in {', '.join(self._too_large)} come to over "
            f"{format_size(self._limit_bytes)}, which is too much to copy",
            "Raise --copy-limit; the temporary folder needs four times that much room.",
        )

    def _only_read(self, first_run: Effects | None) -> bool:
        if first_run is None:
            return False
        large = [Path(os.path.realpath(path)) for path in self._too_large]
        written = (Path(os.path.realpath(path)) for path in first_run.paths)
        return not any(path.is_relative_to(folder) for path in written for folder in large)
