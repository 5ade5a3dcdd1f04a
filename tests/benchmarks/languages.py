"""`make languages`: the frames of each language, in a release build.

usage: python -m tests.benchmarks.languages [against_py_spy] [scikit_learn] [h2]
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from sgxprof.core.stacks import GRAMINE_OWNERS

from ..enclaves import newest
from ..runtimes import JDKS, PYTHONS
from .accuracy import SETTINGS
from .targets import main, report

# py-spy's run is native. Store bypass stays on here too, since its loss slows some functions more.
DELAYS = SETTINGS["middle"] | {"SSBD": 0}
SMALL_JVM = ["-Xmx128m", "-XX:CompressedClassSpaceSize=32m", "-XX:ReservedCodeCacheSize=48m"]
# Everything is allowed and nothing hashed, so that one manifest suits any runtime. A copy would need
# a throwaway copy of all those files, so this is a debug enclave, whose own run gives the stacks.
ANYTHING = """libos.entrypoint = "{program}"
loader.env.LD_LIBRARY_PATH = "/gramine:{libraries}:/usr/lib/x86_64-linux-gnu"
loader.env.MALLOC_ARENA_MAX = "1"
loader.env.OPENBLAS_NUM_THREADS = "1"
loader.env.HOME = "/tmp"
loader.insecure__use_cmdline_argv = true
fs.root.uri = "file:/"
fs.start_dir = "{folder}"
fs.mounts = [{{ path = "/gramine", uri = "file:{{{{ gramine.runtimedir() }}}}" }}]
sys.stack.size = "2M"
sgx.enclave_size = "{size}"
sgx.debug = true
sgx.max_threads = 40
sgx.use_exinfo = true
sgx.allowed_files = ["file:/"]
"""


def enclave_for(machine, folder, program, size="256M"):
    folder.mkdir(exist_ok=True)
    libraries = program.parents[1] / "lib"
    text = ANYTHING.format(program=program, folder=folder, size=size, libraries=libraries)
    (folder / "app.manifest.template").write_text(text)
    for command in (
        "gramine-manifest app.manifest.template app.manifest",
        "gramine-sgx-gen-private-key -f key.pem",
        "gramine-sgx-sign -k key.pem -m app.manifest -o app.manifest.sgx",
    ):
        machine.run(command.split(), folder, emulated=False, check=True)


def stacks(machine, folder, *command):
    machine.record(folder, "--once", "--", "gramine-sgx", *command, knobs=DELAYS)
    return newest(folder)


def own_time(recording):
    """Samples outside Gramine, by the innermost function of the user's."""
    profile, found = recording.profile("probe-time"), Counter()
    for stack in profile.stacks:
        frames = profile.frames_of(stack)
        users = [frame.function for frame in frames if frame.language and not frame.package]
        if users and frames[-1].owner not in GRAMINE_OWNERS:
            found[users[-1]] += stack.samples
    return found


SHARES = """import zlib
def numbers(count):
    for number in range(count):
        yield number * number % 7
def adding():
    return sum(numbers(30000))
def joining():
    return len(",".join([str(number) for number in range(15000)]))
def packing():
    return len(zlib.compress(bytes(range(256)) * 900))
for _ in range(1200):
    adding(), joining(), packing()
"""
PARTS = ("numbers", "adding", "joining", "packing")


def _shares(paths):
    counts = Counter()
    for names, samples in paths:
        counts[next((name for name in reversed(names) if name in PARTS), None)] += samples
    return [counts[part] / sum(counts[part] for part in PARTS) for part in PARTS]


def against_py_spy(machine, scratch):
    for python in PYTHONS:
        enclave_for(machine, folder := scratch / "shares", python)
        (folder / "shares.py").write_text(SHARES)
        spy = [
            Path(sys.executable).with_name("py-spy"),
            "record",
            "-r",
            "250",
            "-f",
            "raw",
            "-o",
            "spy",
        ]
        (folder / "spy").write_text("")
        subprocess.run([*spy, "--", python, "-IS", "shares.py"], cwd=folder, capture_output=True)
        lines = [line.rsplit(" ", 1) for line in (folder / "spy").read_text().splitlines()]
        profile = stacks(machine, folder, "app", "-IS", "shares.py").profile("probe-time")
        ours = _shares(
            ([f.function for f in profile.frames_of(s)], s.samples) for s in profile.stacks
        )
        if not lines:
            report(str(python), "py-spy cannot read it")
            continue
        theirs = _shares(([f.split(" (")[0] for f in path.split(";")], int(n)) for path, n in lines)
        gap = 100 * max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        report(f"{python}, against py-spy", f"{gap:.1f} points at most", "5 points", gap <= 5)


def _judge(machine, folder, title, package, caller, hot):
    result = machine.explain(folder)
    (cause,) = (cause for cause in result["causes"] if cause["id"] == "transitions")
    first, widest = cause["culprits"][0], own_time(newest(folder)).most_common(1)[0][0]
    advised = any(piece["function"] == caller for piece in result["advice"])
    figure = f"{first['share']:.0%} from {first['package']}, called by {first['caller']}"
    right = first["package"] == package and first["caller"].startswith(caller) and advised
    report(f"{title}: the culprit", figure, f"{caller}, and advice on it", right)
    report(f"{title}: the widest frame", widest, hot, widest == hot)


INFERENCE = """import sys
sys.path.insert(0, "packages")
import joblib, numpy
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
rows, labels = load_iris(return_X_y=True)
model = RandomForestClassifier(10, random_state=0).fit(rows, labels)
def classify(item):
    return model.predict(rows[item % 150 : item % 150 + 1])
def save_result(result):
    for copy in range(8):
        numpy.save("result.npy", result)
for item in range(2500):
    save_result(classify(item))
"""


def scikit_learn(machine, scratch):
    enclave_for(machine, folder := scratch / "inference", Path(sys.executable).resolve(), "1G")
    install = [sys.executable, "-m", "pip", "install", "-q", "--target", folder / "packages"]
    subprocess.run([*install, "scikit-learn"], check=True)
    (folder / "infer.py").write_text(INFERENCE)
    stacks(machine, folder, "app", "-IS", "infer.py")
    _judge(machine, folder, "scikit-learn", "numpy", "save_result", "classify")


SHOP = """import java.sql.*;
public class Shop {
    static void saveOrder(Statement sql, int id) throws SQLException {
        sql.execute("insert into orders values (" + id + ", " + id * 37 % 1000 + ")");
    }
    static void report(Statement sql) throws SQLException {
        sql.executeQuery("select sum(x * x), max(rand()) from system_range(1, 30000000)").next();
    }
    public static void main(String[] arguments) throws SQLException {
        String address = "jdbc:h2:./shop;WRITE_DELAY=0;FILE_LOCK=NO;RETENTION_TIME=0";
        try (Connection database = DriverManager.getConnection(address)) {
            Statement sql = database.createStatement();
            sql.execute("create table orders (id int primary key, cents int)");
            for (int id = 0; id < 20000; id++) saveOrder(sql, id);
            report(sql);
        }
    }
}
"""


def h2(machine, scratch):
    enclave_for(machine, folder := scratch / "shop", JDKS[-1] / "bin/java", "2G")
    fetch = ["mvn", "-q", "dependency:copy", "-Dartifact=com.h2database:h2:2.2.224"]
    subprocess.run([*fetch, "-DoutputDirectory=.", "-Dmdep.stripVersion"], cwd=folder, check=True)
    (folder / "Shop.java").write_text(SHOP)
    subprocess.run([JDKS[-1] / "bin/javac", "Shop.java"], cwd=folder, check=True)
    stacks(machine, folder, "app", *SMALL_JVM, "-cp", "h2.jar:.", "Shop")
    _judge(machine, folder, f"H2 on {JDKS[-1].name}", "org.h2", "Shop.saveOrder", "Shop.report")


if __name__ == "__main__":
    main("release", against_py_spy, scikit_learn, h2)
