import orjson

from tests.support.builders import stamp
from tests.support.workloads import lws_pod, nodes, training_job


def test_explain_finds_a_workload_by_name_and_says_that_a_job_is_suspended(cli, tmp_path):
    objects = [*nodes(1), lws_pod(0, 0), training_job("PyTorchJob", 2, suspend=True)]
    events = ({"type": "ADDED", "object": each, "time": stamp("08:00")} for each in objects)
    recording = tmp_path / "events.jsonl"
    recording.write_bytes(b"\n".join(map(orjson.dumps, events)))

    def run(*arguments):
        return cli(*arguments, "--data", str(tmp_path / "data"))

    run("replay", str(recording), "--mode", "shadow")
    assert "ml/llm-0 (LeaderWorkerSet)" in run("explain", "ml/llm")
    assert "it is suspended" in run("explain", "ml/train")
