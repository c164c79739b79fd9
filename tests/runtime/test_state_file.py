"""The state file of a `run` without Kafka, on a full disk and after damage."""

import resource

import pytest

from streams.errors import SlotstreamError
from streams.messages import frames
from streams.messages.events import Placed
from streams.messages.records import Allocation
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.sqlite_store import SqliteStore, state_path
from streams.runtime import embedded
from streams.settings import Settings
from tests.support.builders import bound, node, pod
from tests.support.connector import eventually, running
from tests.support.scenario import Scenario


async def test_a_full_disk_stops_no_scheduling_and_loses_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "CHECKPOINT_SECONDS", 0.01)
    source, decisions, limits = Scenario(), [], resource.getrlimit(resource.RLIMIT_FSIZE)
    source.new_connector()

    def frame(*manifests):
        return source.frame(*(source.event(frames.Put, each) for each in manifests), frames.Synced())

    with SqliteStore(tmp_path, "test") as store:
        transport = embedded.EmbeddedTransport("test", LiveSettings(Settings()), "shadow", store)
        async with running(transport.checkpoint_periodically()), running(transport.receive(decisions.append)):
            # Logging to a captured file would fail too.
            monkeypatch.setattr(embedded.log, "disabled", True)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
            try:
                await transport.send(frame(node("n"), bound(pod("billed"), "n")))
                await eventually(lambda: transport.warnings, 10)
                await transport.send(frame(pod("waiting")))
                await eventually(lambda: any(isinstance(each, Placed) for each in decisions), 10)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            await eventually(lambda: not transport.warnings, 10)
        assert [each.pod for each in store.read_outbox().records if isinstance(each, Allocation)] == [
            "billed"
        ]
        assert {"test/Pod/uid-billed", "test/Pod/uid-waiting"} <= dict(store.objects()).keys()


@pytest.mark.parametrize("kept", [50, 5000, 100_000])
def test_a_truncated_file_is_refused_with_the_remedy(tmp_path, kept):
    with SqliteStore(tmp_path, "test") as store:
        store.save([(f"test/Pod/{index}", b"x" * 1000) for index in range(200)], [], [])
    path = state_path(tmp_path, "test")
    path.write_bytes(path.read_bytes()[:kept])
    with (
        pytest.raises(SlotstreamError, match=r"test\.sqlite is damaged .*move it"),
        SqliteStore(tmp_path, "test") as store,
    ):
        list(store.objects())
