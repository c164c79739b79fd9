"""Kubernetes JSON, read into the model."""

from streams.kube.readers import task_from_pod, update_node
from streams.kube.requests import get_pod_resource_request, get_pod_resource_without_init_containers, pod_key

__all__ = [
    "get_pod_resource_request",
    "get_pod_resource_without_init_containers",
    "pod_key",
    "task_from_pod",
    "update_node",
]
