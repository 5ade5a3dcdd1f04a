"""`lint` against Open Enclave's own signer, and on the settings of its samples."""

import os
import random
import shutil
import subprocess

import pytest

from .rig import OESIGN, PREFIX, SAMPLES, needs_open_enclave
from .settings_files import conf, ids, lint

pytestmark = needs_open_enclave

UUID = "47183823-2574-4bfd-b411-99ed177d3e43"
NUMBERS = ["0", "1", "2", "+1", "-0", "-1", "01", "0x1", "1.0", "1 2", "1#", '"1"', "1;", "", "=1"]
NUMBERS += ["true", "1K", "\v1", "\u0661", "1\u00a0", "0" * 30 + "1", str(2**64 - 1), str(2**64)]
IDENTITIES = [*NUMBERS, "65534", "65535", "65536"]
UUIDS = [UUID, UUID.upper(), UUID.replace("-", ""), UUID.replace("-", "") + "----", f"{{{UUID}}}"]
UUIDS += [UUID[:-1], UUID[:-1] + "g", UUID.replace("-", "0", 1), "x", "\u00e9", "00"]
VALUES = {
    "Debug": NUMBERS,
    "NumHeapPages": NUMBERS,
    "NumStackPages": NUMBERS,
    "NumTCS": [*NUMBERS, "1024", "1025"],
    "ProductID": IDENTITIES,
    "SecurityVersion": IDENTITIES,
    "CapturePFGPExceptions": NUMBERS,
    "CreateZeroBaseEnclave": NUMBERS,
    "StartAddress": [*NUMBERS, "4096", "4097", "0x1000"],
    "FamilyID": UUIDS,
    "ExtendedProductID": UUIDS,
}


@pytest.fixture(scope="module")
def enclave(tmp_path_factory):
    """An enclave whose code sets nothing, so that the file alone decides."""
    folder = tmp_path_factory.mktemp("samples")
    shutil.copy(SAMPLES / "config.mk", folder)
    sample = shutil.copytree(SAMPLES / "helloworld", folder / "helloworld") / "enclave"
    environment = os.environ | {
        "PATH": f"{PREFIX}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(PREFIX / "share/pkgconfig"),
        "CFLAGS": "",
    }
    command = ["make", "-C", sample, "build", "OE_CRYPTO_LIB=mbedtls"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert not done.returncode, done.stderr
    return sample / "enclave"


def disagreements(cli, enclave, texts):
    """Returns the texts that only one of lint and oesign refuses."""
    found = []
    verdicts = set()
    for text in texts:
        # The signer takes an enclave that cannot start, and refuses this one with a key missing.
        advice = lint(cli, "app.conf", text)
        lint_refuses = any(
            piece["id"] != "cannot_start" if piece["error"] else "oesign refuses" in piece["text"]
            for piece in advice
        )
        # `digest` checks and measures as `sign` does, and needs no key.
        command = [OESIGN, "digest", "-e", enclave, "-c", "app.conf", "-d", "digest"]
        oesign_refuses = subprocess.run(command, capture_output=True, timeout=60).returncode != 0
        verdicts.add(oesign_refuses)
        if lint_refuses != oesign_refuses:
            found.append(text)
    assert verdicts == {True, False}
    return found


@pytest.mark.parametrize("key", VALUES)
def test_lint_refuses_the_values_that_oesign_refuses(cli, enclave, key):
    texts = [conf(**{key: value}) for value in VALUES[key]]
    assert disagreements(cli, enclave, texts) == []


def test_lint_refuses_the_files_that_oesign_refuses(cli, enclave):
    good = conf()
    texts = [good.replace("=", between) for between in (" ", "\t", " = ", "==", ":", ": ")]
    texts += [good.replace("\n", ending) for ending in ("\r\n", " \n", "\n\n\t", ";\n")]
    starts = ("\ufeff", "\ufeff# Ours.\n", " # Ours.\n", "// Ours.\n", "[enclave]\n", "Ours:\n")
    texts += [start + good for start in (*starts, "Debug=0\n", "debug=0\n", "=1\n", "...\n")]
    texts += [conf(**{key: None}) for key in ("Debug", "NumTCS", "ProductID", "SecurityVersion")]
    texts += [good.rstrip(), conf(CreateZeroBaseEnclave=1, StartAddress=4096)]
    assert disagreements(cli, enclave, texts) == []


def test_lint_and_oesign_agree_on_typing_mistakes(cli, enclave):
    generator = random.Random(1)
    good = conf(FamilyID=UUID)
    texts = []
    for _ in range(100):
        position = generator.randrange(len(good))
        typed = generator.choice(["", *" \t\n=#+-0x"])
        texts.append(good[:position] + typed + good[position + generator.randrange(2) :])
    assert disagreements(cli, enclave, texts) == []


def test_the_samples_are_only_told_of_debug_mode(cli):
    paths = sorted(SAMPLES.rglob("*.conf"))
    assert paths
    for path in paths:
        advice = cli("lint", path, "--format", "json").json["advice"]
        assert ids(advice) == ["debug_enclave"], path
