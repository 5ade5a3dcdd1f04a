"""Builds the test programs of `calibrate` and `bench` with Intel's SGX SDK.

Such a program has *kernels*, which are loops of one operation each, and a harness that times them.
Here the kernels go into an enclave (the trusted side), and the harness stays outside.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import SgxprofError
from ...core.units import MIB, PAGE_BYTES
from . import kernel_programs

# For each suite whose kernels need no operating system, the sources that go into the enclave.
TRUSTED = {
    "cpu": kernel_programs.CPU_SOURCES,
    "mbedtls": (*kernel_programs.MBEDTLS_SOURCES, "dna", "sdk/mbedtls_support"),
    "memory": ("memory",),
    "crossing": (),
}
_USUAL_PREFIX = "/opt/intel/sgxsdk"
_STACK_BYTES = MIB
# With these settings the heap grows where the CPU and the kernel can add pages (EDMM).
_GROWING = (
    "<HeapInitSize>0x10000</HeapInitSize><MiscSelect>1</MiscSelect><MiscMask>0xFFFFFFFE</MiscMask>"
)


@dataclass(frozen=True)
class SdkInstall:
    prefix: Path
    simulated: bool

    @classmethod
    def find(cls, *, simulated: bool) -> SdkInstall:
        prefix = Path(os.environ.get("SGX_SDK") or _USUAL_PREFIX).absolute()
        if not (prefix / "bin/x64/sgx_edger8r").is_file():
            raise SgxprofError(f"Intel's SDK is not in {prefix}. Set SGX_SDK to its folder.")
        if not (kernel_programs.compiler() and shutil.which("openssl")):
            raise SgxprofError(
                "Building an enclave needs a compiler and openssl. Install gcc and openssl."
            )
        return cls(prefix, simulated)

    def build(
        self,
        program: Path,
        *,
        trusted: Sequence[str],
        heap_bytes: int,
        threads: int,
        grows: bool = False,
    ) -> Path:
        """Builds the program and its enclave. If that `grows`, it starts with almost no heap."""
        with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
            heap_bytes += -heap_bytes % PAGE_BYTES
            Path(scratch, "config.xml").write_text(
                f"<EnclaveConfiguration><HeapMaxSize>{heap_bytes:#x}</HeapMaxSize><StackMaxSize>"
                f"{_STACK_BYTES:#x}</StackMaxSize><TCSNum>{threads}</TCSNum><TCSPolicy>0</TCSPolicy>"
                f"{_GROWING if grows else ''}</EnclaveConfiguration>"
            )
            for step in self._steps(program, trusted):
                done = subprocess.run(
                    step, cwd=scratch, capture_output=True, text=True, errors="replace"
                )
                if done.returncode:
                    raise SgxprofError(
                        f"{program.name} does not build with the SDK in {self.prefix}. For hardware it "
                        f"needs libsgx-urts too.\n{done.stderr.strip()[-2000:]}"
                    )
        return program

    def _steps(self, program: Path, trusted: Sequence[str]) -> list[list[str]]:
        """Returns the commands that generate the glue code, build both sides, and sign."""
        sources, sdk = kernel_programs.SOURCES, self.prefix
        suffix = "_sim" if self.simulated else ""
        compiler = [str(kernel_programs.compiler()), "-O2", "-g"]
        compiler += [f"-I{sources}", "-I.", f"-I{sdk}/include"]

        host = [*compiler, "-D_GNU_SOURCE", "-pthread", "-o", str(program)]
        host += [f"{sources}/{name}.c" for name in ("sdk/untrusted", "state", "harness")]
        host += ["kernels_u.c", f"-L{sdk}/lib64", f"-lsgx_urts{suffix}"]
        # The SDK's own libsgx_urts.so is a stub, so only the simulation's is loaded from there.
        if self.simulated:
            host += ["-Xlinker", "-rpath", "-Xlinker", f"{sdk}/lib64", "-Wl,--disable-new-dtags"]

        # Mbed TLS's structures hold glibc's mutexes, so its callers must see glibc's headers too.
        with_glibc = [name for name in trusted if name in kernel_programs.MBEDTLS_SOURCES]
        with_sdk = ["sdk/trusted", "state", *(name for name in trusted if name not in with_glibc)]
        objects = [[*compiler, "-fpie", "-c", f"{sources}/{name}.c"] for name in with_glibc]

        enclave = [*compiler, "-DSGXPROF_TRUSTED", "-nostdinc", f"-I{sdk}/include/tlibc"]
        enclave += ["-fpie", "-fvisibility=hidden", "-o", "enclave.so"]
        enclave += [f"{sources}/{name}.c" for name in with_sdk]
        if with_glibc:
            enclave += [f"{name}.o" for name in with_glibc]
            enclave += [f"-l:{kernel_programs.MBEDTLS_ARCHIVE}"]
            enclave += ["-Wl,--wrap=mbedtls_aesni_has_support"]
        enclave += ["kernels_t.c", "-nostdlib", f"-L{sdk}/lib64"]
        enclave += ["-Wl,--whole-archive", f"-lsgx_trts{suffix}", "-Wl,--no-whole-archive"]
        enclave += ["-Wl,--start-group", "-lsgx_tstdc", "-lsgx_tcrypto", f"-lsgx_tservice{suffix}"]
        enclave += ["-Wl,--end-group,-Bstatic,-Bsymbolic,--no-undefined,-pie,-eenclave_entry"]
        enclave += ["-Wl,--export-dynamic,--defsym,__ImageBase=0"]

        signer = [f"{sdk}/bin/x64/sgx_sign", "sign", "-key", "key.pem", "-enclave", "enclave.so"]
        signer += ["-config", "config.xml", "-out", f"{program}.signed.so"]
        return [
            [f"{sdk}/bin/x64/sgx_edger8r", f"{sources}/sdk/kernels.edl"],
            host,
            *objects,
            enclave,
            ["openssl", "genrsa", "-out", "key.pem", "-3", "3072"],
            signer,
        ]
