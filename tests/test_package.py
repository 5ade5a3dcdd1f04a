"""The built package works outside the checkout."""

import subprocess
import sys
import zipfile

from . import rig


def test_wheel_built_from_the_sdist(tmp_path):
    build = [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", rig.ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        names = set(archive.namelist())
    assert {name.split("/")[0].split("-")[0] for name in names} == {"sgxprof"}
    for folder in ("analyzers", "collectors", "core", "manifests", "tools"):
        for path in (rig.ROOT / folder).rglob("*.*"):
            built = path.suffix in (".pyc", ".so") or path.parent.name in ("native", "softsgx")
            assert built or f"sgxprof/{path.relative_to(rig.ROOT)}" in names

    # Without site's hooks, the editable install is out of reach.
    paths = [str(tmp_path / "site"), *(path for path in sys.path if "site-packages" in path)]
    script = (
        f"import sys; sys.path += {paths}; from sgxprof.tools.main import main; sys.exit(main())"
    )
    for arguments, expected in (
        (["explain", rig.ROOT / "examples/recording"], "append_log"),
        (["flame", rig.ROOT / "tests/samples/profiles/redis-aex.data", "-o", "-"], "<svg"),
    ):
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", script, *arguments], capture_output=True, text=True
        )
        assert expected in done.stdout, done.stderr


def test_help_and_flame_import_nothing_heavy():
    script = (
        "import sys; from sgxprof.tools.main import main\n"
        f"main(['flame', '{rig.ROOT}/examples/recording', '--format', 'folded'])\n"
        "assert not {'pandas', 'scipy', 'rich', 'psutil', 'jinja2'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
