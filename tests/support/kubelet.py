"""The kubelet's pod-resources service, on the official gRPC and protobuf libraries."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# From k8s.io/kubelet/pkg/apis/podresources/v1/api.proto. A * repeats.
_MESSAGES = {
    "NUMANode": {1: "ID int64"},
    "TopologyInfo": {1: "nodes *NUMANode"},
    "ContainerDevices": {
        1: "resource_name string",
        2: "device_ids *string",
        3: "topology TopologyInfo",
    },
    "CDIDevice": {1: "name string"},
    "ClaimResource": {
        1: "cdi_devices *CDIDevice",
        2: "driver_name string",
        3: "pool_name string",
        4: "device_name string",
    },
    "DynamicResource": {
        2: "claim_name string",
        3: "claim_namespace string",
        4: "claim_resources *ClaimResource",
    },
    "ContainerResources": {
        1: "name string",
        2: "devices *ContainerDevices",
        3: "cpu_ids *int64",
        5: "dynamic_resources *DynamicResource",
    },
    "PodResources": {1: "name string", 2: "namespace string", 3: "containers *ContainerResources"},
    "ListPodResourcesResponse": {1: "pod_resources *PodResources"},
    "AllocatableResourcesResponse": {1: "devices *ContainerDevices", 2: "cpu_ids *int64"},
}


def _classes():
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="api.proto", package="v1", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            field_name, kind = declaration.split()
            label = field_type.LABEL_REPEATED if "*" in kind else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            kind = kind.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".v1.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"v1.{name}"))
        for name in ("ListPodResourcesResponse", "AllocatableResourcesResponse")
    ]


ListResponse, AllocatableResponse = _classes()


def _devices(ids, resource):
    numa = {"nodes": [{"ID": 1}]}
    return [{"resource_name": resource, "device_ids": [each], "topology": numa} for each in ids]


class Kubelet:
    def __init__(self, socket_path):
        self._socket_path = socket_path
        self.pods, self.advertised = [], []
        self.answers = threading.Event()
        self.answers.set()
        self._server = None

    def grant(self, pod, *ids, container="main", resource="nvidia.com/gpu", claims=()):
        resources = [{"driver_name": driver, "device_name": name} for driver, name in claims]
        entry = {
            "name": container,
            "devices": _devices(ids, resource),
            "cpu_ids": [0, 1, 300],
            "dynamic_resources": [{"claim_name": "claim", "claim_resources": resources}]
            if claims
            else [],
        }
        earlier = self.revoke(pod)
        self.pods.append(
            {"name": pod.name, "namespace": pod.namespace, "containers": [*earlier, entry]}
        )

    def revoke(self, pod):
        """Returns its containers."""
        own = [p for p in self.pods if (p["namespace"], p["name"]) == (pod.namespace, pod.name)]
        self.pods = [p for p in self.pods if p not in own]
        return own[0]["containers"] if own else []

    def list_reply(self):
        return ListResponse(pod_resources=self.pods).SerializeToString()

    def allocatable_reply(self):
        return AllocatableResponse(
            devices=_devices(self.advertised, "nvidia.com/gpu")
        ).SerializeToString()

    def start(self, knows_allocatable=True):
        def handler(reply):
            return grpc.unary_unary_rpc_method_handler(
                lambda request, context: self.answers.wait(30) and reply()
            )

        methods = {"List": handler(self.list_reply)}
        if knows_allocatable:
            methods["GetAllocatableResources"] = handler(self.allocatable_reply)
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self._server.add_insecure_port(f"unix://{self._socket_path}")
        self._server.start()
        return self

    def stop(self):
        self.answers.set()
        if self._server:
            self._server.stop(0).wait()
