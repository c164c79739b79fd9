import gzip
from fractions import Fraction

import pytest

from streams.errors import InvalidInputError
from streams.simulator.fleets import read_fleet
from streams.simulator.traces import read_trace
from streams.simulator.workload import Job, Request
from streams.timestamps import HOUR, SECOND, parse_time

GENERIC = """submitted,duration,gpus,cpus,memory,models,queue,user
2026-03-01 09:00:00,1h30m,0.5,500m,2Gi,T4|A10,vision,Zoë
2026-03-01T10:00:00+01:00,1-00:00:00,12,24,3GB,,,
"""


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "file.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        GENERIC,
        GENERIC.encode("utf-8-sig"),
        GENERIC.replace("\n", "\r\n").encode("utf-16"),
        GENERIC.replace("\n", "\r"),
        GENERIC.replace(",", ";").replace("\n", ";\n;;\n"),
        "\n" + GENERIC.replace(",", "\t").replace("gpus", " GPUs "),
        gzip.compress(GENERIC.encode(), mtime=0),
        "sep=;\n" + GENERIC.replace(",", ";").replace("0.5", "0,5"),
        "Jobs of March, by day,,\n\n" + GENERIC,
    ],
    ids=["plain", "bom", "utf-16", "cr", "semicolons", "tabs", "gzip", "excel", "title"],
)
def test_our_format_however_it_was_saved(save, content):
    nine = parse_time("2026-03-01T09:00:00Z")
    gang = (Request(8, 16_000, 2 * 10**9), Request(4, 8_000, 10**9))

    assert read_trace(save(content)).jobs == [
        Job(0, (Request(Fraction(1, 2), 500, 2**31, ("A10", "T4")),), nine, (90 * 60_000,), "vision", "Zoë"),
        Job(1, gang, nine, (24 * HOUR, 24 * HOUR)),
    ]


def test_other_columns_are_renamed_or_ignored(save):
    text = "Job ID,Arrival,Runtime (min),GPU count,gpus,mem_gib\nj1,60,9e1,2,A100,16\n"
    renames = {"arrival": "submitted", "runtime (min)": "duration", "GPU count": "gpus", "mem_gib": "memory"}

    workload = read_trace(save(text), renames)

    assert workload.jobs == [Job(0, (Request(2, 0, 2**34),), 60_000, (90 * 60_000,))]
    assert workload.notes == ["These columns are ignored: job_id, gpus (replaced)."]
    with pytest.raises(InvalidInputError, match="no column 'cards' to rename"):
        read_trace(save(text), {"cards": "gpus"})
    with pytest.raises(InvalidInputError, match="'cards' is not one of gpus"):
        read_trace(save(text), {"gpus": "cards"})


def test_a_start_and_an_end_give_the_duration_and_the_real_wait(save):
    ran, never = read_trace(save("gpus,submitted,started,ended\n1,10,40,100\n1,20,,30\n")).jobs

    assert (ran.durations, ran.recorded_wait, never.durations) == ((60_000,), 30_000, ())


def test_philly_tenants_are_queues_and_large_jobs_are_gangs(save):
    text = "timestamp,duration,num_gpus,gpu_time,cluster\n\n2017-10-09 07:01:55,66.0,20,1320.0,11cb48\n"

    (job,) = read_trace(save(text)).jobs

    assert ([each.gpus for each in job.requests], job.queue, job.row) == ([8, 8, 4], "11cb48", 0)
    assert job.durations == (66 * SECOND,) * 3


def test_an_openb_pod_runs_from_its_scheduling_to_its_deletion(save):
    text = (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time\n"
        "a,6000,1,1,460,T4|T4,LS,Running,10,100,40\n"
        "b,1000,0,0,0,,BE,Pending,20,30,\n"
    )

    assert read_trace(save(text)).jobs == [
        Job(0, (Request(Fraction(46, 100), 6000, 2**20, ("T4",)),), 10_000, (60_000,)),
        Job(1, (Request(0, 1000),), 20_000),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,cards\n0,1", "line 1: the column gpus is missing; it has id, cards: .* --column THEIRS=gpus"),
        ("submitted,runtime,gpus\n0,1,1", "--column THEIRS=duration"),
        ("gpus,name\nTotal,\n", "is a total"),
        ("submitted,duration,gpus,gpus\n0,1,1,1", "the column gpus repeats"),
        ("timestamp,num_gpus\n0,1", "the column duration is missing"),
        (
            "submitted,duration,gpus\n0,1,1\n\n01/02/2024,1,1",
            r"line 4 \(row 1\), column submitted: '01/02/2024'",
        ),
        ("submitted,duration,gpus\n1767225600000,1,1", "numbers must be seconds"),
        ("submitted,duration,gpus\n0,3 weeks,1", "column duration: '3 weeks' is not a length"),
        ("submitted,duration,gpus\n0,-5,1", "column duration: '-5'"),
        ("submitted,duration,gpus\n0,,1", "column duration: it is empty"),
        ("submitted;duration;gpus\n0;1,200;1", "'1,200' may mean 1200 or 1.200"),
        ("submitted,duration,gpus\n46082.375,1,1", "a spreadsheet's day numbers"),
        ("cpu_milli;memory_mib;num_gpu;gpu_milli\n12.000;1;0;0", "'12.000' may mean 12000"),
        ("cpu_milli,memory_mib,num_gpu,gpu_milli\n12.000,1,0,0", "'12.000' is not a whole number"),
        ("gpus\n1.5", "neither a part of one GPU nor a whole number"),
        ("gpus\nNaN", "'NaN' is not a number"),
        ("gpus,memory\n1,16", "column memory: '16' is not an amount with a unit"),
        ("gpus,user\n1", "it has 1 cells for 2"),
        ("gpus\n1,2", "it has 2 cells for 1"),
        ('gpus,user\n1,"open', "line 2: unexpected end of data"),
        ("gpus\n", "has no rows"),
        ("", "is empty"),
        (b"gpus,user\n1,Zo\xeb", "not text in UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(save, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_trace(save(content))


def test_fleets(save):
    ours = read_fleet(str(save("name,count,gpus,cpus,memory,model\nbig,2,8,96,1Ti,H100\nlone,,1,,,")))
    openb = read_fleet(str(save("sn,cpu_milli,memory_mib,gpu,model\nz,8000,1024,2,T4\na,1000,1,0,")))

    assert [(each.name, each.gpus, each.model) for each in ours.nodes] == [
        ("big-0", 8, "H100"),
        ("big-1", 8, "H100"),
        ("lone", 1, ""),
    ]
    assert [(each.name, each.cpu_milli, each.memory_bytes) for each in openb.nodes] == [
        ("a", 1000, 2**20),
        ("z", 8000, 2**30),
    ]
    assert read_fleet("80x8").gpus == 640
    mixed = read_fleet("1x8:H100+2x4:A100+1x1")
    assert [(each.gpus, each.model) for each in mixed.nodes] == [
        (8, "H100"),
        (4, "A100"),
        (4, "A100"),
        (1, ""),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,gpus\na,1\na,2", "listed twice"),
        ("gpus\n0", "lists no GPUs"),
        ("name,gpus\na,1\nTotal,1", "is a total"),
    ],
)
def test_a_faulty_fleet_is_refused(save, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_fleet(str(save(content)))


def test_the_public_traces_add_up(shared_data):
    def gpu_hours(name):
        jobs = read_trace(shared_data / "traces" / name).jobs
        return sum(job.gpus * job.durations[0] for job in jobs if job.durations) / HOUR

    assert gpu_hours("openb/openb_pod_list_default.csv") == pytest.approx(51_470.674, abs=0.001)
    assert gpu_hours("philly/philly.csv") == pytest.approx(978_078.473, abs=0.001)
