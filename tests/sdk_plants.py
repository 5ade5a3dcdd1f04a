"""A program of Intel's SDK in hardware mode, with one cause of overhead for each of its arguments."""

import json
import os
import shutil
import subprocess

from . import rig, sdk_rig

EPC = "32M"
GROWS = "<MiscSelect>1</MiscSelect><MiscMask>0xFFFFFFFE</MiscMask>"
# The settings of each enclave. All are of the same code.
ENCLAVES = {
    "fixed": "<HeapMaxSize>0x100000</HeapMaxSize>",
    "large": "<HeapMaxSize>0x3400000</HeapMaxSize>",
    "growing": f"{GROWS}<HeapInitSize>0x10000</HeapInitSize><HeapMaxSize>0x1800000</HeapMaxSize>",
    "threaded": f"""{GROWS}<HeapMaxSize>0x10000</HeapMaxSize>
        <StackMaxSize>0x400000</StackMaxSize><TCSMaxNum>8</TCSMaxNum><TCSMinPool>0</TCSMinPool>""",
}


class Plants:
    """The built program, and how to run it on emulated hardware with these settings of that."""

    def __init__(self, folder, knobs):
        self.folder = shutil.copytree(rig.ROOT / "tests/programs/sdk_planted", folder)
        self.knobs = knobs
        self._recordings = 0
        shutil.copy(rig.ROOT / "examples/sdk_tally/Makefile", folder)
        sdk_rig.make(folder, sdk_rig.HARDWARE, "app", "enclave.so", "example-key.pem")
        for name, settings in ENCLAVES.items():
            self.sign(name, settings)

    def sign(self, name, settings):
        config = self.folder / f"{name}.xml"
        config.write_text(f"<EnclaveConfiguration>{settings}</EnclaveConfiguration>")
        argv = [sdk_rig.SIGNER, "sign", "-key", "example-key.pem", "-enclave", "enclave.so"]
        argv += ["-out", f"{name}.so", "-config", config]
        subprocess.run(argv, cwd=self.folder, capture_output=True, check=True)

    def environment(self, **knobs):
        variables = {k: v for k, v in os.environ.items() if not k.startswith("SOFTSGX_")}
        return variables | sdk_rig.hardware_environment(**self.knobs | knobs)

    def run(self, *argv, **knobs):
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.folder,
            env=self.environment(**knobs),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not done.returncode, done.stderr + done.stdout
        return done.stdout

    @staticmethod
    def command(work, *, enclave="fixed", mode="debug"):
        return ["./app", f"{enclave}.so", mode, *work.split()]

    def record(self, command, **knobs):
        """Returns the folder of the recording."""
        self._recordings += 1
        output = self.folder / f"run{self._recordings}"
        self.run(rig.SGXPROF, "record", "-o", output, "--epc", EPC, "--", *command, **knobs)
        return output

    def explain(self, recording, *options):
        return json.loads(self.run(rig.SGXPROF, "explain", recording, "--format=json", *options))
