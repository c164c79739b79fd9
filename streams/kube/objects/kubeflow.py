"""PyTorchJobs, TFJobs and MPIJobs."""

from streams.kube.objects.meta import KubeObject


class KubeflowJob(KubeObject):
    pass
