import gc

from streams.model import Shape
from tests.support.builders import node, pod
from tests.support.scenario import Scenario


def shapes_in_memory():
    gc.collect()
    return sum(isinstance(each, Shape) for each in gc.get_objects())


def test_the_shapes_of_deleted_pods_do_not_pile_up():
    """With a request of its own for each job, the soak grew by 130 MiB an hour."""
    cluster, counts = Scenario(node("a"), mode="observe"), []
    for first in 1, 1001:
        pods = [pod(f"p{number}", memory=f"{number}Mi") for number in range(first, first + 1000)]
        cluster.apply(pods)
        cluster.delete(pods)
        counts.append(shapes_in_memory())
    assert counts[1] <= counts[0]
