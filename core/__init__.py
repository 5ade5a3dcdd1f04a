"""What all of sgxprof shares. The names listed here are public; the modules are not."""

from typing import TYPE_CHECKING

from .errors import SgxprofError

__all__ = ["Recording", "SgxprofError"]

if TYPE_CHECKING:
    from .recording import Recording
else:

    def __getattr__(name: str) -> type:
        """`--help` imports this package too, and loading msgspec would double its time."""
        if name != "Recording":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .recording import Recording

        return Recording
