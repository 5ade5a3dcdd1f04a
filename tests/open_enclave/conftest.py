import pytest

from . import rig


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    return rig.mixed(tmp_path_factory.mktemp("open_enclave") / "mixed")


@pytest.fixture
def record(cli, tmp_path):
    """Records a command in a folder, and returns its explanation and what was printed."""

    def run(folder, *command, **settings):
        done = rig.record(folder, tmp_path / "run", *command, **settings)
        explained = cli("explain", tmp_path / "run", "--format=json").json
        return explained | {"stdout": done.stdout, "stderr": done.stderr}

    return run
