"""The chart on a real API server, DaemonSet controller and scheduler. No kubelet runs its pods."""

import json
import re

import pytest

from tests.support.chart import CHART, EXTRAS, VALUES_FILES, helm
from tests.support.kubernetes import api_server
from tests.support.programs import REPOSITORY, wait_for

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(600)]

CLIENT = "nvidia.com/gpu.deploy.client"
DCGM = "nvidia.com/gpu.deploy.dcgm-exporter"
PRESENT = {"nvidia.com/gpu.present": "true"}


def populate(cluster):
    cluster.create("node.k8s.io/v1", "RuntimeClass", "nvidia", {"handler": "nvidia"})
    for kind in ("PodMonitor", "PrometheusRule"):
        # Stand-ins that take any fields: the real definitions are the Prometheus Operator's.
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{**version, "schema": {"openAPIV3Schema": schema}}]
        name = f"{plural}.{group}"
        cluster.create("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, {"spec": spec})
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    room = {"status": {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "100"}}}
    tainted = {**room, "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}}
    cluster.create("v1", "Node", "cpu", room)
    for name, labels in {
        "gke": {"cloud.google.com/gke-accelerator": "nvidia-l4"},
        "labelled": PRESENT,
        "operator": {**PRESENT, CLIENT: "true", DCGM: "true"},
        "legacy": {**PRESENT, DCGM: "true"},
        # These two give their cards to virtual machines, and must get no pod.
        "vgpu": {**PRESENT, CLIENT: "true", "nvidia.com/gpu.workload.config": "vm-vgpu"},
        "vfio": {**PRESENT, CLIENT: "true", "nvidia.com/gpu.deploy.sandbox-validator": "true"},
    }.items():
        cluster.create("v1", "Node", name, tainted, labels)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster"), controllers=True) as cluster:
        populate(cluster)
        yield cluster


ALL_GPU_NODES = {"gke", "labelled", "operator", "legacy"}
NODES = {"values-gpu-operator": {"operator"}, "values-gpu-operator-legacy": {"operator", "legacy"}}


@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda path: path.stem)
def test_the_release_is_accepted_and_its_pods_go_to_the_gpu_nodes(values, cluster):
    namespace = values.stem
    cluster.install(namespace, "--values", values, EXTRAS)
    expected = NODES.get(namespace, ALL_GPU_NODES)
    wait_for(lambda: cluster.nodes_with_a_pod(namespace) == expected, 60)
    assert len(cluster.items(namespace, "podmonitors,prometheusrules,networkpolicies")) == 3
    dashboards = list(REPOSITORY.glob("dashboards/*.json"))
    assert len(cluster.items(namespace, "configmaps")) == len(dashboards)
    # Helm would let a misspelt field through with a warning.
    manifest = helm("template", "gpuvitals", CHART, "-n", namespace, "--values", values).stdout
    strictly = ("--dry-run=server", "--validate=strict", "--filename=-")
    cluster.kubectl("replace", *strictly, input=manifest)


@pytest.mark.parametrize("pause", ["paused-for-driver-upgrade", "paused-for-mig-change"])
@pytest.mark.parametrize(
    ("values", "node", "label"),
    [
        ("values", "operator", CLIENT),
        ("values", "legacy", DCGM),
        ("values-gpu-operator", "operator", CLIENT),
        ("values-gpu-operator-legacy", "legacy", DCGM),
    ],
)
def test_the_pod_makes_way_for_the_gpu_operator(values, node, label, pause, cluster):
    cluster.install(values, "--values", CHART / f"{values}.yaml")
    everywhere = NODES.get(values, ALL_GPU_NODES)
    wait_for(lambda: cluster.nodes_with_a_pod(values) == everywhere, 60)
    cluster.kubectl("label", "--overwrite", "node", node, f"{label}={pause}")
    try:
        wait_for(lambda: cluster.nodes_with_a_pod(values) == everywhere - {node}, 60)
    finally:
        cluster.kubectl("label", "--overwrite", "node", node, f"{label}=true")
    wait_for(lambda: cluster.nodes_with_a_pod(values) == everywhere, 60)


@pytest.mark.parametrize("operands", [["device-plugin", "gpu-feature-discovery"], ["dcgm-dra"]])
def test_the_pod_makes_way_for_nvsentinels_reset(operands, cluster):
    """A site's own label on another node, which only keeps its device plugin away, is ignored."""

    def label(node, names, value):
        labels = (f"nvidia.com/gpu.deploy.{name}={value}" for name in names)
        cluster.kubectl("label", "--overwrite", "node", node, *labels)

    label("labelled", ["device-plugin"], "false")
    cluster.install("values")
    wait_for(lambda: cluster.nodes_with_a_pod("values") == ALL_GPU_NODES, 60)
    label("operator", operands, "false")
    try:
        wait_for(lambda: cluster.nodes_with_a_pod("values") == ALL_GPU_NODES - {"operator"}, 60)
    finally:
        label("operator", operands, "true")
    wait_for(lambda: cluster.nodes_with_a_pod("values") == ALL_GPU_NODES, 60)


def test_the_guides_init_container_is_accepted_and_asks_for_the_jobs_cards(cluster):
    guide = (REPOSITORY / "docs/guides/kubernetes.md").read_text()
    (manifest,) = re.findall(r"```yaml\n([^`]*initContainers[^`]*)```", guide)
    strictly = "--dry-run=server", "--validate=strict", "--filename=-", "--output=json"
    job = json.loads(cluster.kubectl("create", *strictly, input=manifest).stdout)
    pod = job["spec"]["template"]["spec"]
    (test,), (work,) = pod["initContainers"], pod["containers"]
    assert test["args"] == ["test"] and test["resources"] == work["resources"]


def test_the_notes_name_every_label_that_a_node_needs(cluster):
    cluster.install("notes", "--values", CHART / "values-gpu-operator.yaml")
    notes = helm("get", "notes", "gpuvitals", f"--kubeconfig={cluster.config}", "-n=notes").stdout
    assert re.findall(r"label\s(\S+)=true", notes) == [*PRESENT, CLIENT]


def test_with_no_node_labels_and_a_web_config(cluster):
    cluster.install("everywhere", "--set-json=gpuNodes=[]", "--set=webConfig.secretName=web")
    wait_for(lambda: cluster.nodes_with_a_pod("everywhere") == {"cpu", *ALL_GPU_NODES}, 60)
