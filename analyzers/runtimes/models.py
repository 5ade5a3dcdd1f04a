"""Which model reads a recording, and at which costs."""

from ...core.costs import Costs, default_platform
from ...core.facts import Calibration
from ...core.recording import Recording
from .gramine.forecast.model import ForecastModel, TraceForecastModel
from .gramine.model import GramineModel
from .model import RuntimeModel
from .occlum.model import OcclumModel
from .sdk.model import SdkModel

# The first that recognises a recording reads it.
MODELS: tuple[type[RuntimeModel], ...] = (
    TraceForecastModel,
    ForecastModel,
    GramineModel,
    SdkModel,
    OcclumModel,
    RuntimeModel,
)


def read(recording: Recording, costs: Costs | None = None) -> RuntimeModel:
    model = next(model for model in MODELS if model.recognises(recording.facts))
    return model(recording, costs or choose_costs(recording))


def choose_costs(
    recording: Recording, calibration: Calibration | None = None, platform: str | None = None
) -> Costs:
    """Naming a platform sets aside the calibration that came with the recording."""
    if platform and not calibration:
        return Costs(platform)
    machine = recording.facts.machine
    if calibration and calibration.machine.epc_bytes:
        machine = calibration.machine
    chosen = platform or default_platform(machine)
    return Costs(chosen, calibration or recording.facts.calibration, machine.epc_bytes)
