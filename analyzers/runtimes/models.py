"""Chooses the model that reads a recording, and the unit costs at which its events are priced.

A model knows the recordings of one runtime, such as Gramine. A unit cost is the time that one event
takes, such as one OCALL. It is either published for a platform, or calibrated on the user's machine.
"""

from ...core.costs import Costs, default_platform
from ...core.facts import Calibration
from ...core.recording import Recording
from .gramine.forecast.model import ForecastModel, TraceForecastModel
from .gramine.model import GramineModel
from .model import RuntimeModel
from .occlum.model import OcclumModel
from .open_enclave.call_model import OpenEnclaveCallModel
from .open_enclave.model import OpenEnclaveModel
from .sdk.from_the_host import SdkFromHostModel
from .sdk.imported_model import ImportedSdkModel
from .sdk.model import SdkModel

# The first model that recognises a recording reads it. The last one recognises all.
MODELS: tuple[type[RuntimeModel], ...] = (
    TraceForecastModel,
    ForecastModel,
    GramineModel,
    SdkModel,
    ImportedSdkModel,
    SdkFromHostModel,
    OcclumModel,
    OpenEnclaveCallModel,
    OpenEnclaveModel,
    RuntimeModel,
)


def read(
    recording: Recording, costs: Costs | None = None, *, beyond_load: bool = False
) -> RuntimeModel:
    """Return the model for a recording. With `beyond_load`, it reads all of a server's run."""
    model_class = next(model for model in MODELS if model.recognises(recording.facts))
    return model_class(recording, costs or choose_costs(recording), beyond_load=beyond_load)


def choose_costs(
    recording: Recording, calibration: Calibration | None = None, platform: str | None = None
) -> Costs:
    """Return the unit costs for the user's choices, or else for the recording's own machine.

    Naming a platform sets aside the calibration that came with the recording.
    """
    if platform and not calibration:
        return Costs(platform)
    machine = recording.facts.machine
    if calibration and calibration.machine.epc_bytes:
        machine = calibration.machine
    return Costs(
        platform or default_platform(machine),
        calibration=calibration or recording.facts.calibration,
        epc_bytes=machine.epc_bytes,
    )
