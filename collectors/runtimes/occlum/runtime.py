"""Tells the session that counts calls by name what is particular to Occlum."""

from ....core.probed import CountedEnclave
from ...probing.calls.memory import CallRecord, EnclaveRecord
from ...probing.calls.runtime import CallName
from ..sdk.files import SdkFile
from ..sdk.runtime import SdkRuntime
from .pal_file import PalFile

# This is PROBE_UNKNOWN_LAYOUT in probe/common/shared.h.
_UNKNOWN_LAYOUT = 2


class OcclumRuntime(SdkRuntime):
    """Occlum's enclave and its PAL, the library on the host, are built with Intel's SDK."""

    library_name = "_occlum_probe"
    simulating = (
        "run `occlum build --sgx-mode SIM` in a copy of the instance, since that deletes the files "
        "in its run/"
    )

    def why_no_enclave(self, *, trouble: int) -> str:
        if trouble == _UNKNOWN_LAYOUT:
            return (
                "the probe could not find or replace the table of OCALLs in this libocclum-pal.so, "
                "and left it as it was"
            )
        return "the probe saw no enclave of Occlum's start, as when a wrapper clears LD_PRELOAD"

    def name_call(self, call: CallRecord, enclave: EnclaveRecord) -> CallName:
        """Without symbols a name is the index and what it calls, as in `#45(write)`."""
        pal = PalFile.at(enclave.host)
        name = pal.ocall_name(call.bridge)
        if not name and (imports := pal.imports_called_by(call.bridge)):
            name = f"#{call.index}({','.join(imports)})"
        return CallName(name, enclave.host)

    def add_sizes(self, enclave: CountedEnclave, record: EnclaveRecord) -> None:
        """Occlum keeps the memory of its processes in what the SDK calls reserved memory."""
        super().add_sizes(enclave, record)
        if sizes := SdkFile.at(record.path).enclave_sizes():
            enclave.built_bytes = sizes.built_bytes + sizes.least_reserved_bytes
