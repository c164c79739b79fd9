"""Objects that describe GPUs beyond a node's own status."""

from streams.kube.objects.meta import KubeObject


class TopologyConfigMap(KubeObject):
    data: dict[str, str] = {}


class ResourceClaim(KubeObject):
    pass


class ResourceSlice(KubeObject):
    pass
