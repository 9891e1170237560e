"""The chart and the manifests, on a real API server; and what they would run."""

import base64
import os
import re
import subprocess

import pytest
import yaml

from generate import manifests
from generate.output import CHART
from tests.support import docs, kubernetes
from tests.support.certificates import Authority
from tests.support.daemon import COMMAND
from tests.support.host import write
from tests.support.needs import ROOT, program
from tests.support.scrape import Scrape
from tests.support.waiting import eventually

PRESETS = ROOT / CHART / "presets"
EVERYTHING = (
    "--set=monitor.enabled=true,monitor.kind=PodMonitor,monitor.exportedLabels=true",
    "--set=networkPolicy.enabled=true,networkPolicy.from[0].podSelector.matchLabels.app=prometheus",
    "--set=tls.enabled=true,tls.cert=CERT,tls.key=KEY,config.processes.enable_accounting=true",
)
CHOICES = {"defaults": (), "everything": EVERYTHING} | {
    path.stem: (f"--values={path}",) for path in sorted(PRESETS.glob("*.yaml"))
}


def render(*arguments):
    return manifests.render(program("helm"), *arguments)


def pods(documents):
    return [d["spec"]["template"] for d in documents if d["kind"] == "DaemonSet"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes.cluster(tmp_path_factory.mktemp("cluster")) as running:
        running.must("kubectl apply -f deploy/kubernetes/base/namespace.yaml")
        yield running


@pytest.mark.parametrize("choice", CHOICES)
def test_the_api_server_accepts_every_preset(cluster, choice):
    documents = render(*CHOICES[choice])
    cluster.must("kubectl create --dry-run=server --validate=strict -f -", documents)
    for template in pods(documents):
        pod = template["spec"]
        (container,) = pod["containers"]
        assert (pod["hostPID"], pod["automountServiceAccountToken"], pod["enableServiceLinks"]) == (
            True,
            False,
            False,
        )
        assert [m["name"] for m in container["volumeMounts"] if not m.get("readOnly")] == ["state"]
        assert "gpu" not in str(container["resources"])
        security = container["securityContext"]
        assert security["readOnlyRootFilesystem"]
        if not security.get("privileged"):
            added = {"add": ["SYS_ADMIN"]} if choice == "everything" else {}
            assert security["capabilities"] == {"drop": ["ALL"], **added}


def test_validation_is_really_strict(cluster):
    for document in render("--set=monitor.enabled=true"):
        document.get("spec", document)["misspelt"] = "x"
        assert (
            "misspelt"
            in cluster.shell(
                "kubectl create --dry-run=server --validate=strict -f -", [document]
            ).stderr
        )


def test_the_commands_in_the_docs(cluster):
    lines = docs.commands("kubectl", "helm")
    assert len(lines) >= 3
    for line in lines:
        cluster.must(line)
        if line.startswith("helm"):
            listed = cluster.must(
                "kubectl -n gpu-exporter get daemonset,servicemonitor,prometheusrule,configmap -o name"
            )
            assert len(listed.stdout.split()) == 7
            cluster.must("helm uninstall gpu-exporter --namespace gpu-exporter")


def test_the_plain_manifests_are_the_charts():
    for name, text in manifests.files(program("helm")).items():
        assert (ROOT / name).read_text() == text, "run: make generate"


def test_a_misspelt_value_is_refused():
    result = subprocess.run(
        [program("helm"), "template", ROOT / CHART, "--set=monitor.enable=true"],
        capture_output=True,
        text=True,
    )
    assert result.returncode and "enable" in result.stderr


def test_a_config_change_rolls_only_its_own_daemonset():
    before = pods(render(*CHOICES["mixed"]))
    after = pods(render(*CHOICES["mixed"], "--set=daemonSets.amd.config.interval=2s"))
    assert [one == other for one, other in zip(before, after, strict=True)] == [False, True]


def test_a_daemonset_can_turn_off_what_the_release_turns_on():
    (pod,) = pods(
        render(
            "--set=privileged=true,daemonSets.a.privileged=false,daemonSets.a.config.workloads.enabled=false,daemonSets.a.state.enabled=false"
        )
    )
    assert "privileged" not in pod["spec"]["containers"][0]["securityContext"]
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["config", "sys"]


@pytest.mark.parametrize("tls", [False, True])
def test_the_containers_own_arguments_and_config_start_the_daemon(host, kubelet, tls):
    authority = Authority(host.root)
    authority.issue("tls", "127.0.0.1")
    keys = f"--set-file=tls.cert={host.root}/tls.crt,tls.key={host.root}/tls.key"
    documents = render(*CHOICES["gpu-operator"], *((keys, "--set=tls.enabled=true") if tls else ()))
    pod = pods(documents)[0]["spec"]
    (container,) = pod["containers"]

    # Each volume appears at its mount path, under a folder that stands for the container's root.
    root = host.root / "container"
    on_host = {
        "/sys": host.sysfs,
        "/var/lib/gpu-exporter/gpu-exporter/gpu-exporter": host.jobs,
        "/var/log/pods": host.logs / "pods",
        "/var/log/containers": host.logs / "containers",
        "/var/lib/kubelet/pod-resources": os.path.dirname(host.kubelet_socket),
    }

    def rooted(text):
        return re.sub(r"(?<![\w.])/(etc|host|var/lib)/", lambda match: f"{root}{match[0]}", text)

    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        volume, target = volumes[mount["name"]], root / mount["mountPath"][1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        if "hostPath" in volume:
            target.symlink_to(on_host[volume["hostPath"]["path"]])
            continue
        kind, name = (
            ("Secret", volume["secret"]["secretName"])
            if "secret" in volume
            else ("ConfigMap", volume["configMap"]["name"])
        )
        (source,) = (d for d in documents if (d["kind"], d["metadata"]["name"]) == (kind, name))
        for file, content in source["data"].items():
            write(target / file, base64.b64decode(content) if kind == "Secret" else rooted(content))
    config = yaml.safe_load((root / "etc/gpu-exporter/config.yaml").read_text())
    assert config["web"]["listen_address"] == f":{container['ports'][0]['containerPort']}"
    assert config["exit_after_backend_down"]
    assert os.path.samefile(
        os.path.dirname(config["paths"]["kubelet_socket"]), os.path.dirname(host.kubelet_socket)
    )

    gpu = host.nvidia().gpus[0]
    train = host.pod("ml", "train")
    kubelet.grant(train, gpu.uuid), kubelet.start()
    gpu.start(host.process(10, cgroup=train.cgroup()))
    # The socket keeps its short path, and the address stays on loopback.
    from_config = {"GPU_EXPORTER_PATHS_SYSFS": None, "GPU_EXPORTER_PATHS_POD_LOGS": None}
    daemon = host.start([COMMAND, *map(rooted, container["args"])], from_config)
    context = authority.client() if tls else None
    for probe in (container["livenessProbe"], container["readinessProbe"]):
        assert probe["httpGet"]["scheme"] == ("HTTPS" if tls else "HTTP")
        eventually(
            lambda probe=probe: (
                daemon.request(probe["httpGet"]["path"], context=context).status == 200
            )
        )

    def scrape():
        return Scrape(daemon.request("/metrics", context=context).body.decode())

    eventually(lambda: scrape().get("gpu_workload_allocated", pod="train") == 1)
    eventually(lambda: scrape().get("gpu_exporter_store_up") == 1)
    assert scrape().get("gpu_process_info", pod="train") == 1
    assert not daemon.lines("level=warning")
