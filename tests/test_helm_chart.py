import base64
import json
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest
import yaml
from distributed import LocalCluster, Security
from helpers import ROOT, command, command_json, program
from packaging.requirements import Requirement

import dxm
from dxm._cli.main import cli
from dxm._runtime import cluster

CHART = ROOT / "deploy" / "helm" / "dxm"
VALUES = {
    "defaults": {},
    "batch": {
        "job": {
            "args": ["run", "s3://b/it's", "-o", "s3://b/r", "--seed", 1000000],
            "releaseWorkers": True,
        },
        "envFrom": [{"secretRef": {"name": "s3"}}],
        "env": [{"name": "DXM_WORKER_TIMEOUT", "value": "5"}],
        "image": {"tag": 20260101},
        "podLabels": {"azure.workload.identity/use": True},
        "podAnnotations": {"budget": 1000000},
        "extraVolumes": [{"name": "key", "secret": {"secretName": "gcs"}}],
        "extraVolumeMounts": [{"name": "key", "mountPath": "/etc/gcs"}],
        "server": {"index": "s3://b/r", "tokenSecret": "1234", "imageTag": "encoders"},
    },
    "spot": {
        "job": {"args": ["demo", "-o", "/data/demo"]},
        "sharedVolume": {"claimName": "shared"},
        "worker": {
            "nodeSelector": {"pool": "spot"},
            "tolerations": [{"key": "spot", "operator": "Exists"}],
        },
        "serviceAccountName": "reader",
        "tls": {"existingSecret": "mine"},
        "server": {"index": "/data/demo/run", "noToken": True, "args": ["--threads", 2]},
        "networkPolicy": {"monitoringFrom": [{"namespaceSelector": {}}]},
    },
}


def helm(verb, values, *more):
    line = [program("helm"), verb, *more, CHART, "--values", "-"]
    return subprocess.run(line, input=json.dumps(values), capture_output=True, text=True)


def render(values, release="trial"):
    result = helm("template", values, release)
    assert result.returncode == 0, result.stderr
    return [document for document in yaml.safe_load_all(result.stdout) if document]


def pods(documents, part="spec"):
    templates = [d["spec"]["template"] for d in documents if d["kind"] in ("Deployment", "Job")]
    return {t["metadata"]["labels"]["app.kubernetes.io/component"]: t[part] for t in templates}


@pytest.mark.parametrize("name", VALUES)
def test_the_chart_lints_validates_and_is_safe(name, tmp_path):
    lint = helm("lint", VALUES[name], "--strict")
    assert lint.returncode == 0, lint.stdout
    documents = render(VALUES[name], "r" * 53)
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(documents))
    validator = Path(sys.executable).with_name("kubernetes-validate")
    subprocess.run([validator, "-k", "1.34", "--strict", tmp_path / "all.yaml"], check=True)
    assert all(len(d["metadata"]["name"]) <= 63 and "Cluster" not in d["kind"] for d in documents)
    assert {d["spec"]["type"] for d in documents if d["kind"] == "Service"} == {"ClusterIP"}
    for pod in pods(documents).values():
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container.get("envFrom") == VALUES[name].get("envFrom")
        names = [variable["name"] for variable in container.get("env", [])]
        assert len(names) == len(set(names))


def test_pods_run_under_the_service_account_that_is_named():
    values = VALUES["batch"] | {
        "serviceAccountName": "bucket",
        "worker": {"serviceAccountName": "7"},
    }
    accounts = {name: pod["serviceAccountName"] for name, pod in pods(render(values)).items()}
    own = {"worker": "7", "release": "trial-dxm-release"}
    assert accounts == dict.fromkeys(["scheduler", "job", "server"], "bucket") | own
    assert all("serviceAccountName" not in pod for pod in pods(render({})).values())


def test_labels_and_annotations_reach_every_pod_and_a_roles_own_win():
    scratch = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
    own = {
        "podLabels": {"azure.workload.identity/use": False},
        "podAnnotations": {"budget": "", "prometheus.io/scrape": False},
    }
    everyone = {"scheduler", "worker", "job", "release", "server"}
    for role in everyone - {"release"}:
        documents = render(VALUES["batch"] | {role: VALUES["batch"].get(role, {}) | own})
        metadata = pods(documents, "metadata")
        assert set(metadata) == everyone
        for name, pod in metadata.items():
            labels, annotations = pod["labels"], pod["annotations"]
            is_own = name == role or (name, role) == ("release", "job")
            lasts = name not in ("job", "release")
            assert labels["azure.workload.identity/use"] == ("false" if is_own else "true")
            assert annotations["budget"] == ("" if is_own else "1000000")
            assert annotations.get(scratch) == ("tmp" if lasts else None)
            if lasts:
                assert annotations["prometheus.io/scrape"] == ("false" if is_own else "true")
                assert annotations["prometheus.io/port"] == ("8000" if name == "server" else "8787")
        # A selector can't be changed by an upgrade.
        selectors = [d["spec"]["selector"] for d in documents if d["kind"] == "Deployment"]
        assert [len(selector["matchLabels"]) for selector in selectors] == [3, 3, 3]


def test_files_of_credentials_reach_the_pods_that_use_stores():
    for name, pod in pods(render(VALUES["batch"])).items():
        [container] = pod["containers"]
        is_given = VALUES["batch"]["extraVolumes"][0] in pod.get("volumes", [])
        is_mounted = VALUES["batch"]["extraVolumeMounts"][0] in container.get("volumeMounts", [])
        assert is_given == is_mounted == (name != "release")


@pytest.fixture
def in_the_jobs_pod(monkeypatch):
    """Starts a script in dxm's place. The scheduler's pod is named by this process's POD_NAME."""
    [container] = pods(render(VALUES["batch"]))["job"]["containers"]
    _, *wrapper, replaced = container["command"]
    assert replaced == "dxm"
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, **options) as head, ExitStack() as stack:
        monkeypatch.setenv("POD_NAME", "first")
        monkeypatch.setenv("DXM_SCHEDULER", head.scheduler_address)
        monkeypatch.setenv("DXM_WORKER_TIMEOUT", "60")

        def start(script):
            line = [sys.executable, *wrapper, "sh", "-c", script]
            return stack.enter_context(subprocess.Popen(line, stdin=PIPE, stdout=PIPE, text=True))

        yield start


@pytest.mark.parametrize(
    ("attempts", "status"),
    [
        ([("second", "exit 1"), ("third", "exit 1"), ("fourth", "exit 0")], 0),
        ([("second", "exit 1"), ("second", "exit 1")], 1),
        ([("second", "exit 2")], 2),
        ([("first", "kill -9 $$")], 137),
    ],
)
def test_only_a_failure_while_the_scheduler_moved_is_free(
    attempts, status, in_the_jobs_pod, monkeypatch
):
    job = in_the_jobs_pod('echo started; read ending; eval "$ending"')
    for pod, ending in attempts:
        assert job.stdout.readline() == "started\n"
        monkeypatch.setenv("POD_NAME", pod)
        print(ending, file=job.stdin, flush=True)
    assert job.communicate(timeout=60)[0] == ""
    assert job.returncode == status


def test_a_scheduler_that_never_answers_is_a_failure(in_the_jobs_pod, monkeypatch):
    monkeypatch.setenv("DXM_SCHEDULER", "unknown://127.0.0.1")
    monkeypatch.setenv("DXM_WORKER_TIMEOUT", "0")
    job = in_the_jobs_pod("echo started; exit 1")
    assert job.communicate(timeout=60)[0] == "started\n"
    assert job.returncode == 1


def test_a_stopped_pod_lets_its_command_end_in_order(in_the_jobs_pod):
    script = "trap 'sleep 0.2; echo freed; exit 1' TERM; sleep 0.2; echo started; read never"
    job = in_the_jobs_pod(script)
    assert job.stdout.readline() == "started\n"
    job.terminate()
    assert job.wait(timeout=60) == 143
    assert job.stdout.read() == "freed\n"


def test_the_server_has_a_token_or_is_told_to_have_none_and_cannot_reach_dask():
    def opened_ports(documents):
        [policy] = [d["spec"] for d in documents if d["kind"] == "NetworkPolicy"]
        return [rule["ports"][0]["port"] for rule in policy["ingress"]]

    assert "server" not in pods(render({}))
    assert "server.tokenSecret" in helm("template", {"server": {"index": "s3://b/r"}}).stderr

    documents = render(VALUES["batch"])
    pod = pods(documents)["server"]
    [container] = pod["containers"]
    secret = {"secretKeyRef": {"name": "1234", "key": "token"}}
    assert {"name": "DXM_TOKEN", "valueFrom": secret} in container["env"]
    assert container["image"].endswith(":encoders")
    assert container["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert [volume["name"] for volume in pod["volumes"]] == ["tmp", "key"]
    assert 8000 in opened_ports(documents)

    documents = render(VALUES["spot"])
    [container] = pods(documents)["server"]["containers"]
    parsed = cli.commands["serve"].make_context("serve", container["args"]).params
    assert (parsed["index"], parsed["no_token"], parsed["threads"]) == ("/data/demo/run", True, 2)
    assert "trial-dxm-server" in parsed["allowed_hosts"]
    assert container["volumeMounts"][-1]["readOnly"]
    assert 8000 not in opened_ports(documents)


def test_arguments_stay_as_written():
    [container] = pods(render(VALUES["batch"]))["job"]["containers"]
    assert container["args"] == ["run", "s3://b/it's", "-o", "s3://b/r", "--seed", "1000000"]
    assert container["image"].endswith(":20260101")


@pytest.mark.parametrize(
    ("cpu", "threads"), [("500m", 1), (0.5, 1), ("2500m", 2), (1.5, 1), ("4", 4)]
)
def test_threads_and_memory_follow_the_resources(cpu, threads):
    limited = {"resources": {"limits": {"cpu": cpu, "memory": 8000000000}}}
    found = pods(render({"worker": limited, "server": {"index": "i", "noToken": True, **limited}}))
    [container] = found["worker"]["containers"]
    assert {f"--nthreads={threads}", "--memory-limit=8000000000"} <= set(container["args"])
    assert f"--threads={threads}" in found["server"]["containers"][0]["args"]


@pytest.mark.parametrize(
    "values",
    [
        {"workers": {}},
        {"worker": {"replicas": -1}},
        {"job": {"args": "run"}},
        {"podAnnotations": {"nested": {"by": "a dot"}}},
        {"server": {"podLabels": {"app.kubernetes.io/component": "worker"}}},
    ],
)
def test_wrong_values_are_refused(values):
    assert "schema" in helm("template", values).stderr


def test_the_charts_certificates_admit_only_their_holder(toy_run, tmp_path, monkeypatch):
    def certificates(name):
        [secret] = [d for d in render({}) if d["kind"] == "Secret"]
        paths = [tmp_path / f"{name}.{key}" for key in ("ca.crt", "tls.crt", "tls.key")]
        for path in paths:
            path.write_bytes(base64.b64decode(secret["data"][path.name.partition(".")[2]]))
        return list(map(str, paths))

    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    (ca, cert, key), (_, other_cert, other_key) = certificates("ours"), certificates("theirs")
    files = {
        f"tls_{role}_{part}": path
        for role in ("scheduler", "worker", "client")
        for part, path in (("cert", cert), ("key", key))
    }
    security = Security(tls_ca_file=ca, require_encryption=True, **files)
    options = {"host": "127.0.0.1", "protocol": "tls://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, security=security, **options) as secured:
        call = ("evaluate", toy_run, "--scheduler", secured.scheduler_address)
        result = command_json(*call, "--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key)
        assert result["scores"] == dxm.info(toy_run)["scores"]
        for more in ((), ("--tls-ca-file", ca, "--tls-cert", other_cert, "--tls-key", other_key)):
            assert "--tls-cert" in command(*call, *more, status=1).stderr


def test_the_image_pins_every_dependency_and_the_versions_agree():
    def pins(*names):
        text = "".join((ROOT / "deploy" / name).read_text() for name in names)
        return dict(re.findall(r"([\w-]+)==(\S+)", text))

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    plain = pins("requirements.txt")
    for wanted in map(Requirement, project["dependencies"] + extras["serve"]):
        assert plain[wanted.name] in wanted.specifier
    encoders = pins("requirements-encoders.txt", "Dockerfile")
    for wanted in map(Requirement, extras["extract"]):
        assert encoders[wanted.name] in wanted.specifier
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == dxm.__version__
