import fcntl
import json
import shutil
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from sgxprof.tools.main import main

from . import rig, sdk_rig

pytest_plugins = [
    f"tests.{name}"
    for name in ("alone", "enclave_count", "goldens", "enclaves", "commands", "scenes", "packages")
]

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# A background job ignores Ctrl-C, and so would every sgxprof that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "own_emulator(why): is skipped where SGXPROF_EMULATOR names another emulator"
    )


def pytest_report_header():
    return f"emulator: {rig.OTHER_EMULATOR}" if rig.OTHER_EMULATOR else []


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    problem = rig.missing()
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.packages("chromium"))
        if rig.OTHER_EMULATOR and (mark := item.get_closest_marker("own_emulator")):
            reason = f"needs sgxprof's own emulator, since {mark.args[0]}"
            item.add_marker(pytest.mark.skip(reason=reason))
            item.add_marker(pytest.mark.optional)
        if item.path.resolve().parent == rig.ROOT / "tests/gramine":
            item.add_marker(pytest.mark.gramine)
            if problem:
                item.add_marker(pytest.mark.skip(reason=problem))
        elif item.path.resolve().parent == rig.ROOT / "tests/sdk":
            item.add_marker(pytest.mark.sdk)
            if reason := sdk_rig.missing():
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ".data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))


@dataclass
class Outcome:
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.data)


@pytest.fixture
def cli(capfdbinary):
    """Runs sgxprof in this process, where a traceback fails the test."""

    def run(*argv):
        try:
            status = main([str(word) for word in argv])
        except SystemExit as stop:
            status = stop.code
        out, err = capfdbinary.readouterr()
        return Outcome(status, out, err.decode())

    return run


@pytest.fixture(scope="session")
def debug(tmp_path_factory):
    return rig.Rig("debug", tmp_path_factory.mktemp("debug"))


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return rig.Rig("release", tmp_path_factory.mktemp("release"))


@pytest.fixture
def example_ports():
    """The examples' servers have fixed ports, so the tests of all workers take turns with them."""
    with (rig.ROOT / "examples/Makefile").open() as any_common_file:
        fcntl.flock(any_common_file, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def open_page(browser):
    """Opens a file. A dialog, an error or a request for anything else fails the test."""
    trouble = []

    def opened(path, **options):
        page, address = browser.new_page(**options), Path(path).resolve().as_uri()
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: message.type != "error" or trouble.append(message.text))
        page.on("request", lambda request: request.url == address or trouble.append(request.url))
        page.goto(address)
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def firefox(tmp_path):
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    driver = Marionette(
        "127.0.0.1",
        port,
        bin=shutil.which("firefox-esr"),
        headless=True,
        gecko_log=str(tmp_path / "gecko.log"),
    )
    try:
        driver.start_session()
        driver.timeout.implicit = 10
        yield driver
    finally:
        driver.cleanup()
