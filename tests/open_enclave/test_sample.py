"""Open Enclave's own sample in simulation mode, against the runtime's own log of each crossing."""

import re
from collections import Counter

from . import rig
from .rig import callers, counts

pytestmark = rig.needs_open_enclave


def test_helloworld_is_counted_as_the_runtime_logs_it(record, tmp_path):
    folder = rig.sample("helloworld", tmp_path)
    command = ("host/helloworld_host", "enclave/enclave.signed", "--simulate")
    result = record(folder, *command, environment={"OE_LOG_LEVEL": "VERBOSE"})
    assert (result["runtime"], result["kind"]) == ("open-enclave", "forecast")

    # The enclave's greeting bypasses the host's buffer, so it can land within a word of the log.
    log = result["stdout"].replace("Hello world from the enclave\n", "")
    logged = Counter()
    for origin, kind, name in re.findall(r"(EDL|OE)_(ECALL|OCALL): (\w+)", log):
        logged[kind if origin == "EDL" else f"OE_{kind}_{name}"] += 1
    counted = Counter()
    for call in result["calls"]:
        is_built_in = call["name"].startswith("OE_")
        counted[call["name"] if is_built_in else call["kind"].upper()] += call["count"]
    assert logged["OCALL"] >= 2
    assert counted == logged
    assert (counts(result)["enclave_helloworld"], counts(result)["host_helloworld"]) == (1, 1)
    assert callers(result)["host_helloworld"] == "enclave_helloworld"
    assert callers(result)["enclave_helloworld"] == "main"
