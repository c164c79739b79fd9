from streams.messages.frames import Put, Synced
from streams.messages.records import Allocation
from streams.pipeline.driver import EngineDriver
from tests.support.builders import at, bound, finished, node, pod
from tests.support.scenario import Scenario


def test_a_checkpoint_publishes_the_best_version_of_each_allocation():
    source = Scenario(mode="observe")
    driver = EngineDriver("test", source.settings, "observe", source.table.items())

    def published(*manifests):
        for each in manifests:
            driver.apply(source.frame(source.event(Put, each), Synced()))
        return [
            (each.pod, each.end) for each in driver.take_checkpoint().records if isinstance(each, Allocation)
        ]

    brief, long = (bound(pod(name, 1), "a", at("07:00")) for name in ("brief", "long"))
    assert published(node("a"), brief, long, finished(brief, at("07:30"))) == [
        ("brief", at("07:30")),
        ("long", None),
    ]
    assert published(finished(long, at("07:45"))) == [("long", at("07:45"))]
    assert driver.pending_items == 0
