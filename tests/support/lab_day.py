"""A day of the cluster `lab`, made by hand, with all that is awkward to show."""

import json

from msgspec import to_builtins

from streams.messages.history import Budget
from streams.messages.records import Gap, Shortfall
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples
from tests.support.builders import node
from tests.support.controls import maintained
from tests.support.job_history import Job, on, pytorch, queue_state
from tests.support.warehouse import mark, node_change

MARKUP = '<img src=x onerror="alert(1)">'
MODELS = ("NVIDIA-A100-SXM4-40GB-MIG-3g.20gb-SHARED", "NVIDIA-A100-SXM4-40GB-MIG-3g.20gb")
SHORT_JOBS = 120
USERS = 60


def _nodes():
    def change(name, model, **fields):
        return node_change(name, on("00:00"), cluster="lab", pool="a100", model=model, **fields)

    cards = [{"healthy": index != 0} for index in range(8)]
    planned = json.dumps(maintained(node("n2")))
    return [
        change("n1", MODELS[0], unhealthy_gpus=1, gpu_details={"dialect": "whole", "cards": cards}),
        change("n2", MODELS[1], object=planned, gpu_details={"dialect": "whole", "warnings": [MARKUP]}),
    ]


def store_lab_day(warehouse):
    """`ml/train` waits twice, is evicted in between, and ends at 06:00. Many short jobs end after it."""
    train = Job("train", "01:00", "lab", training=pytorch("Running", 1), pods=2, gpus=8.0)
    roles = [("train-master-0", "master"), ("train-worker-0", "worker")] * 2
    times = [("02:00", "03:00", "preempted")] * 2 + [("04:00", "06:00", "succeeded")] * 2
    trained = [
        train.pod(start, end, index=index, pod=pod, role=role, outcome=outcome, node="n2", model=MODELS[1])
        for index, ((pod, role), (start, end, outcome)) in enumerate(zip(roles, times, strict=True))
    ]
    events = [
        *(train.submitted(), train.waiting("01:00", "QueueLimit"), train.started("02:00")),
        *(train.preempted("03:00"), train.waiting("03:00", "BehindOlderJobs"), train.placed("04:00")),
        *(train.updated("06:00", training=pytorch("Succeeded", 1)), train.finished("06:00")),
    ]

    hostile = Job(MARKUP, "09:00", "lab", user=MARKUP, queue=MARKUP, gpus=1.0)
    on_failed_card = {"dialect": "whole", "cards": {"0": {"share": 1}}}
    labels = [f"{MARKUP.replace('=', ' ')}={MARKUP}"]
    held = hostile.pod("09:00", gpus=1, gpu_details=on_failed_card, labels=labels, model=MODELS[0])
    late = Job("late", "11:00", "lab")
    waiter = late.waiter(message=MARKUP, usable_nodes=1, shortfalls=[Shortfall("gpus", 8, 4, nodes=1)])
    events += [hostile.submitted(), hostile.started("09:00"), late.submitted()]

    short = []
    for number in range(SHORT_JOBS):
        start, end = (f"{7 + minutes // 60:02}:{minutes % 60:02}" for minutes in (number, number + 3))
        job = Job(f"short-{number}", start, "lab", user=f"user-{number % USERS}", gpus=1.0)
        if number == 1:
            job.common["mode"] = "shadow"
            events.append(job.preempted("07:03"))
        short.append(job.pod(start, end, gpus=1, model=MODELS[0], estimated=number == 0))
        events += [job.submitted(), job.started(start), job.finished(end)]

    spent = {"gpu_hours": 30, "limit_gpu_hours": 24, "spent": True, "when_spent": "stop"}
    budget = Budget(queue="default", user="", period="2026-03", renews="2026-04-01T00:00:00Z", **spent)
    shares = {"guarantee": {"gpus": 4, "gpus/H100": 4}, "allocated": {"gpus": 1}, "deserved": {"gpus": 2}}
    queues = [
        queue_state("default", "11:00", [waiter], "lab", history={"budgets": [to_builtins(budget)]}),
        queue_state(MARKUP, "09:00", cluster="lab", running_jobs=1, **shares),
    ]
    gap = Gap(cluster="lab", start=on("10:00"), end=on("10:30"))
    records = [*_nodes(), *trained, held, *short, *queues, gap, mark(on("16:00"), "lab")]
    assert not warehouse.store(records, events)
    samples = [("05:00", "04:00", 0.9), ("06:00", "05:00", 0.5)]
    store_samples(
        warehouse,
        [
            GpuSample("lab", on(time), pod.uid, 0, on(since), busy, 0)
            for pod in trained[2:]
            for time, since, busy in samples
        ],
    )
