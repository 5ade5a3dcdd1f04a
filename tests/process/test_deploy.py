"""The files in deploy/, as the tools that read them judge them."""

import json
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from sgxprof.tools.main import build_parser
from sgxprof.tools.reports.prometheus import METRIC_NAMES
from sgxprof.tools.workflows.serve.listening import split_address

from .. import deployment, rig
from ..deployment import FOLDER

PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
CONTAINER = deployment.kubernetes_objects()["DaemonSet"]["spec"]["template"]["spec"]["containers"][
    0
]


def check(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.packages("prometheus")
def test_the_alert_rules():
    check("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yml")
    check("promtool", "test", "rules", FOLDER / "alerts_test.yml")


def test_each_alert_fires_in_a_test():
    groups = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    tests = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    fired = {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert fired == {rule["alert"] for group in groups for rule in group["rules"]}


@pytest.mark.parametrize("name", ["alerts.yml", "alerts_test.yml", "dashboard.json"])
def test_only_metrics_that_exist_are_named(name):
    named = set(re.findall(r"\bsgxprof_\w+", (FOLDER / name).read_text()))
    assert named
    assert named <= set(METRIC_NAMES)


def check_dashboard(panels, *, series_count, changes):
    """Runs the panels' queries on the metrics of one enclave. `changes` replaces some of those."""
    labels = {
        "sgxprof_enclave_info": 'pid="7",program="redis"',
        "sgxprof_overhead_seconds_total": 'pid="7",cause="transitions",basis="published"',
    }
    series = {}
    for name in METRIC_NAMES:
        values = "0+6x10" if name.endswith("_total") else "1+0x10"
        series[name, labels.get(name, 'pid="7"')] = values
    series["sgxprof_uncounted_cpu_seconds_total", 'pid="7"'] = "0+0.1x10"
    inputs = [
        {"series": f'{name}{{instance="a",{own_labels}}}', "values": values}
        for (name, own_labels), values in (series | changes).items()
    ]
    cases = []
    for target in (target for panel in panels for target in panel["targets"]):
        query = target["expr"].replace("$__rate_interval", "5m")
        query = query.replace("$instance", ".*").replace("$program", ".*")
        in_legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
        # The series is counted only if it has each label that its legend shows.
        for label in in_legend:
            query = f'({query}) unless on ({label}) label_replace(vector(1), "{label}", "", "", "")'
        query = f"count({query}) or vector(0)"
        expected = [{"labels": "{}", "value": series_count}]
        cases.append({"expr": query, "eval_time": "10m", "exp_samples": expected})
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
    Path("queries.yml").write_text(yaml.safe_dump({"tests": [test]}))
    assert len(cases) >= len(panels) > 0
    check("promtool", "test", "rules", "queries.yml")


@pytest.mark.packages("prometheus")
def test_each_query_of_the_dashboard_gives_one_series_for_one_enclave():
    check_dashboard(PANELS, series_count=1, changes={})


@pytest.mark.packages("prometheus")
@pytest.mark.parametrize(
    "changes",
    [
        {("sgxprof_uncounted_cpu_seconds_total", 'pid="7"'): "0+3x10"},
        {("sgxprof_enclave_counters_readable", 'pid="7",reason="short_threads"'): "0+0x7 stale"},
    ],
    ids=["half the time went unread", "the counts have just come back"],
)
def test_the_dashboard_leaves_out_counts_that_are_too_low(changes):
    counted = re.compile("sgxprof_(overhead_seconds|ocalls|traps|aex)_total")
    panels = [panel for panel in PANELS if counted.search(panel["targets"][0]["expr"])]
    check_dashboard(panels, series_count=0, changes=changes)


@pytest.mark.packages("systemd")
@pytest.mark.parametrize("with_pprof", [False, True])
def test_systemd_accepts_the_unit(tmp_path, with_pprof):
    def install(name, path):
        path.parent.mkdir(exist_ok=True)
        text = (FOLDER / name).read_text()
        path.write_text(text.replace("/opt/sgxprof/bin/sgxprof", rig.SGXPROF))

    unit = tmp_path / "sgxprof.service"
    install("sgxprof.service", unit)
    if with_pprof:
        install("pprof.conf", tmp_path / "sgxprof.service.d/pprof.conf")
    # A key that systemd does not know gets only a warning.
    assert "sgxprof.service" not in check("systemd-analyze", "verify", unit)
    check("systemd-analyze", "security", "--offline=true", "--threshold=30", unit)


@pytest.mark.packages("systemd")
def test_only_the_drop_in_lets_the_service_control_a_process():
    controlling = {"ptrace", "process_vm_writev", "pidfd_getfd", "open_by_handle_at"}
    assert deployment.allowed_calls("sgxprof.service") & controlling == set()
    assert deployment.allowed_calls("sgxprof.service", "pprof.conf") & controlling == {"ptrace"}


@pytest.mark.parametrize(("name", "with_pprof"), [("sgxprof.service", False), ("pprof.conf", True)])
def test_the_units_options(name, with_pprof):
    options = build_parser().parse_args(deployment.unit_arguments(name))
    assert (options.listen, options.pprof) == ("127.0.0.1:9464", with_pprof)


@pytest.mark.parametrize("kind", deployment.kubernetes_objects())
def test_the_manifest_fits_the_schema_of_kubernetes(kind):
    entry = deployment.kubernetes_objects()[kind]
    version = kubernetes_validate.latest_version()
    kubernetes_validate.validate(entry, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(entry | {"misspelt": 1}, version, strict=True)


@pytest.mark.parametrize("pod_ip", ["10.1.2.3", "fd00::3"])
def test_a_pod_listens_on_its_own_address(pod_ip):
    arguments = [word.replace("$(POD_IP)", pod_ip) for word in CONTAINER["args"]]
    options = build_parser().parse_args(arguments)
    assert split_address(options.listen) == (pod_ip, CONTAINER["ports"][0]["containerPort"])
    assert not options.pprof


def test_the_pod_and_the_image_have_the_capabilities_of_the_unit():
    in_pod = CONTAINER["securityContext"]["capabilities"]
    assert in_pod["drop"] == ["ALL"]
    assert {name.lower() for name in in_pod["add"]} == deployment.unit_capabilities()
    in_image = re.findall(r"\bcap_(\w+)", (FOLDER / "Containerfile").read_text())
    assert set(in_image) == deployment.unit_capabilities()


def test_the_image_is_built_from_each_folder_of_the_package():
    sent = re.findall(r"^!(.*)", (rig.ROOT / ".dockerignore").read_text(), re.MULTILINE)
    build_files = (rig.ROOT / "setup.py").read_text()
    named = set(re.findall(r'"(\w+)["/]', build_files))
    folders = {name for name in named if (rig.ROOT / name).is_dir()}
    assert {"tools", "probe"} <= folders <= set(sent)
