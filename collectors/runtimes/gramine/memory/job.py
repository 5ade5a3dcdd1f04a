"""Prepares a run of the pass `memory`: a debug copy whose LibOS has sgxprof's helper in it."""

from __future__ import annotations

from dataclasses import replace

from .....core.errors import RunError
from .....manifests.install import with_libos
from ....probing.instrument import SessionInstrument, new_link_path
from ....running.execution import Job
from ....running.passes import RunContext
from ..command import command_of
from ..layout import Layout
from ..loader_memory import LocationLookupSilencer
from .heap_preload import with_heap_helper
from .patched_libos import UnpatchableLibos, with_helper
from .session import MemorySession


def memory_job(context: RunContext) -> Job:
    command = command_of(context.plan)
    silencers = []
    if command.debug_layout:
        command = command.on_debug_build()
        silencers.append(LocationLookupSilencer())
    layout = command.layout
    assert isinstance(layout, Layout)
    original = layout.libos_of(command.manifest)
    try:
        contents = with_helper(original, loader_path=layout.loader)
    except (UnpatchableLibos, OSError) as error:
        raise RunError(
            reason=f"this Gramine's mappings cannot be followed: {error}",
            remedy="Use a build of Gramine 1.4 to 1.9 that has not been stripped of its symbols.",
        ) from None
    # The file keeps its usual name, by which the unwinder knows it for Gramine's.
    libos = context.workspace.folder / f"libos{next(context.workspace.numbers)}" / "libsysdb.so"
    libos.parent.mkdir()
    libos.write_bytes(contents)

    # With `sgx.debug` off, the command makes a debug copy even of an enclave that is one already.
    manifest = with_libos(command.manifest, libos).changed({"sgx.debug": False})
    manifest = with_heap_helper(manifest)
    session = MemorySession(
        layout=layout,
        link=new_link_path(context.workspace),
        manifest=manifest,
        expected_status=context.plan.options.expected_status,
    )
    instruments = [*silencers, SessionInstrument(session)]
    return replace(command, manifest=manifest).debug_enclave_job(context, instruments)
