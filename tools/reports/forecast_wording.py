"""Words the details of a forecast, which predicts the time under SGX from a run without SGX."""

from ...analyzers.result import Forecast, Port, Unsupported
from ...core.units import counted, format_size


def details(forecast: Forecast) -> dict[str, list[str]]:
    """Returns lines of text by their title. A title may have no lines."""
    manifest_lines = []
    if forecast.template:
        manifest_lines.append(f"a template to start from: {forecast.template}")
    return {
        "Assumes": [", ".join(_assumptions(forecast))],
        "Unsupported": _unsupported_calls(forecast),
        "Manifest": manifest_lines,
        "Port or shim": [_port_or_shim(forecast.port)],
    }


def _assumptions(forecast: Forecast) -> list[str]:
    sizes_in_bytes = {
        "an enclave of {}": forecast.enclave_bytes,
        "{} in use": forecast.peak_bytes,
        "a working set of {}": forecast.working_set_bytes,
        "an EPC of {}": forecast.epc_bytes,
    }
    texts = [text.format(format_size(size)) for text, size in sizes_in_bytes.items() if size]
    if forecast.threads:
        texts.append(counted(forecast.threads, "thread"))
    return texts


def obstacles(forecast: Forecast) -> list[str]:
    """Says why the program is not expected to run under Gramine, which comes before any figure."""
    needed = [f"{call.syscall} ({_use_of(call)})" for call in forecast.unsupported if call.needed]
    if not needed:
        return forecast.obstacles
    sentence = (
        f"Expect it to fail under Gramine, which lacks {' and '.join(needed)}. No manifest "
        "setting mends that: the figures below hold only once the program does without."
    )
    return [sentence, *forecast.obstacles]


def _use_of(call: Unsupported) -> str:
    caller = f", from {call.caller}" if call.caller else ""
    return counted(call.calls, "call") + caller


def _unsupported_calls(forecast: Forecast) -> list[str]:
    """Names the system calls that Gramine lacks, and that the program may or may not need."""
    return [
        f"{call.syscall} fails with ENOSYS ({_use_of(call)})"
        for call in forecast.unsupported
        if not (call.harmless or call.needed)
    ]


def _port_or_shim(port: Port) -> str:
    """Says whether a rewrite for Intel's SDK (a port) could beat a library OS (a shim)."""
    if port.verdict == "port":
        return f"A hand port with the SGX SDK could be faster: {'; '.join(port.met)}."
    if port.verdict == "shim":
        return f"Keep the library OS. A hand port wins only if {' and '.join(port.unmet)}."
    return (
        f"A hand port could be faster if {' and '.join(port.unknown)}. Give your figures with "
        "--sensitive, --outside and --transitions."
    )
