import json

from tests.support.warehouse import allocation, mark


def test_usage_tells_verified_hours_from_the_others(warehouse, data_folder, cli):
    checked = allocation("a", "2024-01-01T00:00", "2024-01-01T03:00", user="ann", verified=True)
    unchecked = allocation("b", "2024-01-01T00:00", "2024-01-01T02:00", user="ann")
    warehouse.store([checked, unchecked, mark("2024-01-02")])
    sample = {"cluster": "test", "uid": "a", "since": checked.start, "time": checked.end, "utilization": 0.5}
    warehouse.insert("ledger_gpu_samples", json.dumps(sample).encode())

    def rows(*options):
        return json.loads(cli("usage", "--range", "2024-01", "--data", data_folder, "-o", "json", *options))

    assert [(row["key"], row["gpuHours"], row["usedGpuHours"]) for row in rows("--by", "verified")] == [
        ("yes", 3, 1.5),
        ("no", 2, None),
    ]
    assert [(row["key"], row["gpuHours"]) for row in rows("--filter", "verified=no")] == [("ann", 2)]
