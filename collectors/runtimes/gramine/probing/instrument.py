"""The instrument that watches a run of Gramine through the probe, sgxprof's preloaded library."""

from .....core.delays import Delay
from .....manifests.manifest import Manifest
from ....probing.instrument import SessionInstrument, new_link_path
from ....running.process import Workspace
from ..layout import Layout
from .launched_session import GramineSession


class GramineProbe(SessionInstrument):
    """Gives a run a `GramineSession`, whose constructor explains the arguments."""

    def __init__(
        self,
        workspace: Workspace,
        layout: Layout,
        stacks_manifest: Manifest | None,
        timeline_manifest: Manifest | None,
        *,
        is_confined: bool,
        delay: Delay | None = None,
    ) -> None:
        session = GramineSession(
            layout=layout,
            link=new_link_path(workspace),
            stacks_manifest=stacks_manifest,
            timeline_manifest=timeline_manifest,
            is_confined=is_confined,
            delay=delay,
        )
        super().__init__(session)
