"""The reports that were made for the page, on what the real scheduler stored."""

from collections import Counter

from streams.kube.controls import MAINTENANCE
from streams.timestamps import SECOND, parse_time
from tests.support.builders import gang, node, pod, queue, stamp
from tests.support.controls import annotated, maintained
from tests.support.job_history import Job, on
from tests.support.scenario import Scenario
from tests.support.servers.http import running_server
from tests.support.two_teams import store_two_teams
from tests.support.warehouse import mark


def seconds(span):
    return (parse_time(span["end"]) - parse_time(span["start"])) / SECOND


def test_each_timeline_fills_the_jobs_age_and_agrees_with_explain_and_usage(warehouse):
    store_two_teams(warehouse)
    with running_server(warehouse) as server:
        for moment in ({}, {"at": stamp("08:45")}, {"at": stamp("10:30")}):
            jobs = server.get("/api/v1/jobs/search", moment)["jobs"]
            assert len(jobs) >= 3
            for job in jobs:
                named = {"job": f"{job['namespace']}/{job['job']}", "uid": job["jobUid"], **moment}
                found = server.get("/api/v1/jobs/timeline", named)
                spans, pods = found["timeline"]["spans"], found["timeline"]["pods"]
                assert sum(map(seconds, spans)) == job["ageSeconds"]
                waited = Counter()
                for span in spans:
                    waited[span["cause"]] += seconds(span)
                del waited[None]
                assert waited == server.get("/api/v1/explain", named)["waitSecondsByCause"]
                assert sum(each["gpuHours"] for each in pods) == job["gpuHours"]
                assert sum(each["end"] is None for each in pods) == job["boundPods"]

        timeline = server.get("/api/v1/jobs/timeline", {"job": "ml/steady"})["timeline"]
        [row] = server.get("/api/v1/usage", {"filter": "job=ml/steady"})["rows"]
        assert timeline["measuredGpuHours"] == row["measuredGpuHours"] == 4
        steps = server.get("/api/v1/jobs/timeline", {"job": "ml/victim"})["timeline"]["steps"]
        assert [each["evictedFor"] for each in steps if each["type"] == "preempted"] == [
            "rival-ns/rival-urgent"
        ]


def test_the_time_after_a_jobs_last_pod_is_a_wait_only_if_it_waited(warehouse):
    done, evicted = Job("done"), Job("evicted")
    events = [each for job in (done, evicted) for each in (job.submitted(), job.started("09:00"))]
    events += [evicted.waiting("10:00", "QueueLimit"), done.finished("11:00"), evicted.finished("11:00")]
    warehouse.store([done.pod("09:00", "10:00"), evicted.pod("09:00", "10:00"), mark(on("12:00"))], events)
    with running_server(warehouse) as server:
        spans = [
            server.get("/api/v1/jobs/timeline", {"job": f"ml/{name}"})["timeline"]["spans"]
            for name in ("done", "evicted")
        ]
    assert [[(each["cause"], seconds(each)) for each in own] for own in spans] == [
        [(None, 3600)],
        [(None, 3600), ("limit", 3600)],
    ]


def test_those_who_wait_include_a_running_job_with_pods_left_over(warehouse):
    cluster = Scenario(node("n"), queue("a"), queue("b"))
    cluster.start(gang("elastic", 2, 6, size=1, queue="a"), pod("served", queue="b"))
    cluster.start(pod("second", 8, queue="a"), pod("first", 8, queue="b"), time="08:10")
    cluster.advance("08:20")
    warehouse.store(cluster.records, cluster.events)
    with running_server(warehouse) as server:
        found = server.get("/api/v1/queues/waiting")
    jobs = found["waiting"]["jobs"]
    assert {job["job"]: job["state"] for job in jobs} == {
        "elastic": "running",
        "first": "waiting",
        "second": "waiting",
    }
    assert [job["waiting"]["place"] for job in jobs] == [1, 1, 2]
    assert sum(each["waitingJobs"] for each in found["queues"]) == found["waiting"]["total"]


def test_the_map_has_windows_until_they_end_and_counts_all_nodes_on_every_page(warehouse):
    cluster = Scenario(node("n10"), node("n9"), node("cpu", 0), annotated(node("odd"), {MAINTENANCE: "soon"}))
    cluster.start(pod("train", 3, nodeSelector={"kubernetes.io/hostname": "n10"}))
    cluster.apply(maintained(node("n9")), time="09:00")
    cluster.advance("13:00")
    warehouse.store(cluster.records, cluster.events)
    with running_server(warehouse) as server:

        def ask(**query):
            return server.get("/api/v1/nodes/map", query)

        windows = [
            ask(at=stamp(time), q="N9")["nodes"][0]["maintenance"]
            for time in ("08:30", "09:30", "10:00", "12:00")
        ]
        assert [each and each["begun"] for each in windows] == [None, False, True, None]
        assert [each["name"] for each in ask(at=stamp("09:30"), troubled=True)["nodes"]] == ["n9", "odd"]
        assert "'soon' is not START/END" in ask(q="odd")["nodes"][0]["warnings"][0]
        assert [each["name"] for each in ask(q="ml/train")["nodes"]] == ["n10"]
        page = ask(offset=1, limit=1)
        assert (page["matching"], len(page["nodes"]), ask(pool="none")["matching"]) == (3, 1, 0)
        assert page["totals"] == {
            "nodes": 3,
            "gpus": 24,
            "allocatedGpus": 3,
            "availableGpus": 21,
            "unhealthyGpus": 0,
        }
