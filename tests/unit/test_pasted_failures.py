"""Pasted runs that did not start, or that got over a shortage, and the messages about them."""

from pathlib import Path

import pytest

from sgxprof.collectors.runtimes.gramine import refusals

from .test_pastes import pasted, times  # noqa: F401

# ruff: noqa: F811

GLIBC = "./app: error while loading shared libraries: libz.so.1: cannot open shared object file"
MUSL = "Error loading shared library libz.so.1: No such file or directory (needed by /bin/app)"
NO_DEVICE = "Error: Invalid SGX device."
SHORTAGE = "malloc: Cannot allocate memory"


def refusal(cli, text):
    Path("paste").write_text(text, encoding="utf-8")
    done = cli("import", "-o", "out", "paste")
    assert (done.status, Path("out").exists()) == (1, False)
    return " ".join(done.err.split())


@pytest.mark.parametrize(
    ("command", "output", "remedy"),
    [
        ("occlum run /bin/app", MUSL, "into image/"),
        ("occlum run /bin/app", "Error relocating /bin/app: SSL_new: symbol not found", "image/"),
        ("occlum run /bin/app", "failed to boot up LibOS: ENOENT (#2, No such file)", "its loader"),
        ("occlum run /bin/app", "occlum-pal: Failed to create enclave with error code 0x200e: ?", "SGX_MODE"),
        ("occlum run /bin/app", "Error: the Occlum image and enclave are not built yet.", "no built"),
        ("gramine-sgx app", GLIBC, "loader.env.LD_LIBRARY_PATH"),
        ("./app", GLIBC, "Install that library"),
        ("./app", GLIBC.replace("libz", "libsgx_urts"), "libsgx packages"),
        ("./app", "./app: /lib/libc.so.6: version `GLIBC_2.34' not found (required by ./app)", "loader"),
        ("./app", NO_DEVICE, "sgxprof doctor"),
        ("./app", "Error: Can't open enclave file.", "Check its path"),
        ("./app", "Error code is 0x2004. Please refer to the", "debug enclave"),
        ("./app", "Error: Unexpected error occurred.\nEnter a character before exit ...", "by itself"),
        ("./host enc", "oe_create_hello_enclave(): result=21 (OE_PLATFORM_ERROR)", "platform refused"),
        ("ego run app", "ERROR: failed to load the binary", "ego sign"),
        ("ego run app", "ERROR: oe_create_enclave failed. (Set OE_SIMULATION=1", "by itself"),
    ],
)  # fmt: skip
def test_a_program_that_did_not_start_is_refused(cli, command, output, remedy):
    said = refusal(cli, f"$ time {command}\n{output}\n{times(2)}$ time ./plain{times(1)}")
    assert "did not start" in said and remedy in said


@pytest.mark.parametrize(
    "text",
    [
        f"$ time ./app\n{NO_DEVICE}{times(1)}$ time ./app{times(7)}",
        f"$ time occlum run /bin/app{times(7)}$ time ./app\n{GLIBC}{times(1)}",
        f"$ time occlum run /bin/sh job.sh\n{MUSL}\n200 rows written{times(7)}",
        f"$ time ./app\n[get_driver_type] Failed to open Intel SGX device.\nsimulating{times(7)}",
        f'$ time ./app{times(7)}$ cat App.c\nputs("Failed to create enclave.");\n',
        f"$ make\n{GLIBC}\n$ time ./app{times(7)}",
    ],
)
def test_a_run_that_did_start_is_kept(pasted, text):
    assert pasted(text)["wall_s"] == {"native": None, "direct": None, "sgx": 7}


@pytest.mark.parametrize(
    "ending",
    [
        f"Done.{times(7)}",
        f"{times(7)}$ echo $?\n0\n",
        f"{times(7)}Exit status: 0\n",
        "3.00user 1.00system 0:07.00elapsed 57%CPU\n",
    ],
)
def test_a_shortage_is_no_verdict_on_a_run_that_succeeded(pasted, ending):
    result = pasted(f"$ time gramine-sgx app\n{SHORTAGE}\n{ending}")
    assert result["verdict"] is None and "until it runs" not in pasted.text
    assert "but then finished" in pasted.text


@pytest.mark.parametrize(
    "output",
    [
        f"Done\n{SHORTAGE}{times(7)}",
        f"Failed to create enclave with error code 0x3: Out of memory.\nDone{times(7)}",
        f"{SHORTAGE}\nDone{times(7)}$ echo $?\n1\n",
        f"{SHORTAGE}\nCommand exited with non-zero status 1\n3.00user 1.00system 0:07.00elapsed\n",
    ],
)
def test_a_shortage_stands_without_a_sign_of_success(pasted, output):
    assert pasted(f"$ time gramine-sgx app\n{output}")["verdict"]["state"] == "out_of_memory"


def test_a_shortage_that_a_later_run_did_not_have_is_left_out(pasted):
    run = "$ time occlum run /bin/app\n"
    result = pasted(f"{run}{SHORTAGE}{times(1)}$ occlum build\n{run}{times(7)}")
    assert (result["verdict"], result["wall_s"]["sgx"]) == (None, 7)


def test_the_next_command_sets_variables_with_env(pasted):
    pasted("$ DB_PW=hunter2 ego run server\nfatal error: runtime: out of memory\n")
    assert "-- env DB_PW=" in pasted.text


@pytest.mark.parametrize("launcher", ["./host", "ego run"])
@pytest.mark.parametrize(
    ("arguments", "hint"),
    [("--simulate", "Only the first has --simulate."), ("--key=hunter2", "has --key."), ("hunter2", "in word")],
)  # fmt: skip
def test_commands_with_one_title_are_told_apart(cli, launcher, arguments, hint):
    command = f"$ time {launcher} enc 5"
    said = refusal(cli, f"{command} {arguments}{times(1)}{command}{times(7)}")
    assert hint in said and "hunter2" not in said


@pytest.mark.parametrize(("text", "problem"), [("", "is empty"), ("hello\n", "has no setting")])
def test_lint_names_every_kind_of_file(cli, text, problem):
    Path("file").write_text(text)
    said = " ".join(cli("lint", "file").err.split())
    names = (".manifest", "Enclave.config.xml", "Occlum.json", "enclave.json", "enclave.conf")
    assert problem in said and all(name in said for name in names)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("Permission denied (EACCES)", "sgx.trusted_files"),
        ("Exec format error (ENOEXEC)", "ELF"),
        ("No such file or directory (ENOENT)", "names no file"),
    ],
)
def test_each_fault_of_an_entry_point_has_its_remedy(error, remedy):
    assert remedy in refusals.diagnose(f"libos_init() failed in init_exec_handle: {error}", 1)
