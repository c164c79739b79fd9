"""Fills a history with jobs, by SQL and through the real tables."""

from streams.messages.records import Mark
from streams.timestamps import parse_time
from streams.warehouse import Warehouse

CLUSTER = "bench"
START, END = parse_time("2025-01-01T00:00:00Z"), parse_time("2026-01-01T00:00:00Z")
_BATCH = 100_000

# Job `number` is team-N/job-NUMBER. The past ones are spread over the year. Of those that follow them, three in
# four run and the rest wait; most are hours old, and some weeks.
_JOB = f"""
    (n -> (cityHash64(number, n) % 1000000 + 0.5) / 1000000) AS uniform,
    number < {{past:UInt64}} AS is_past,
    is_past OR number % 4 != 0 AS has_started,
    toInt64(if(is_past, {START} + number * ({END - START} - 3600000) / {{past:UInt64}},
        {END} - 700000 - 60 * 86400000 * pow(uniform(6), 6))) AS made,
    made + 1000 + toInt64(600000 * pow(uniform(3), 4)) AS began,
    least({END}, began + 1000
        + toInt64(1200000 * exp(1.8 * sqrt(-2 * log(uniform(1))) * cos(2 * pi() * uniform(2))))) AS ended,
    cityHash64(number, 4) % 500 AS person,
    concat('user-', toString(person)) AS owner,
    concat('team-', toString(person % 40)) AS space,
    concat('queue-', toString(person % 8)) AS line,
    concat('job-', toString(number)) AS name,
    toString(reinterpretAsUUID(sipHash128(number))) AS run,
    [1, 1, 1, 1, 2, 4][number % 6 + 1] AS size,
    [1, 1, 2, 4, 8][number % 5 + 1] AS cards,
    if(size > 1, 'PyTorchJob', ['Job', 'Job', 'Notebook'][intDiv(number, 6) % 3 + 1]) AS sort,
    if(number % 11 = 0, 'failed', 'succeeded') AS result,
    (member -> toString(reinterpretAsUUID(sipHash128(number, member)))) AS pod_uid,
    (member -> concat('node-', toString(cityHash64(number, member) % {{nodes:UInt64}}))) AS pod_node"""

_EVENTS = f"""
    INSERT INTO ledger_events (cluster, jobUid, id, position, time, type, source, subject, mode, queue, user, data)
    WITH {_JOB},
        (instant -> concat('"', replaceOne(toString(fromUnixTimestamp64Milli(instant, 'UTC')), ' ', 'T'), 'Z"'))
            AS stamp,
        ['submitted', 'waiting', 'placed', 'bound', 'started', 'finished'][step] AS what,
        [made, made, began, began, began, ended][step] AS instant_ms,
        concat('"kind":"', sort, '","workload":"', name, '","minMembers":', size, ',"pods":', size, ',"gpus":',
            size * cards, ',"priority":0,"submitted":', stamp(made), ',"started":',
            if(step = 1, 'null', stamp(began)), ',"training":null,"sparedBecause":"","requests":[{{"pods":', size,
            ',"role":"","gpus":', cards, ',"gpuRequest":{{"nvidia.com/gpu":"', cards,
            '"}},"cpuMilli":4000,"memoryBytes":17179869184,"rules":{{}}}}]') AS description
    SELECT '{CLUSTER}', run, concat('{CLUSTER}/', run, '/', what), instant_ms * 1000 + step, instant_ms,
        concat('slotstream.job.', what), '/slotstream/{CLUSTER}', concat(space, '/', name), 'bind', line, owner,
        concat('{{"v":1,"cluster":"{CLUSTER}","mode":"bind","jobUid":"', run, '","queue":"', line, '","user":"',
            owner, '",', multiIf(
            step = 2, '"reason":"Unschedulable","message":"0 of 1000 nodes fit: 1000 have too few free GPUs",'
                || '"nodes":{{"too few free GPUs":1000}},"expectedStart":null',
            step IN (3, 4), concat('"placements":[', arrayStringConcat(arrayMap(member -> concat('{{"pod":"', name,
                '-', member, '","uid":"', pod_uid(member), '","node":"', pod_node(member), '"}}'), range(size)),
                ','), ']'),
            step = 6, concat(description, ',"outcome":"', result, '","finished":', stamp(ended), ',"gpuHours":',
                size * cards * (ended - began) / 3600000),
            description), '}}')
    FROM numbers({{first:UInt64}}, {{rows:UInt64}})
    ARRAY JOIN range(1, multiIf(is_past, 7, has_started, 6, 3)) AS step"""

_ALLOCATIONS = f"""
    INSERT INTO ledger_allocations (cluster, uid, version, created, start, `end`, outcome, runningAt, namespace,
        pod, node, job, jobUid, workload, workloadKind, user, queue, labels, pool, model, gpuNumerator,
        gpuDenominator, cpuMilli, memoryBytes)
    WITH {_JOB}
    SELECT '{CLUSTER}', pod_uid(replica), 1 + is_past, intDiv(made, 1000) * 1000, began, if(is_past, ended, NULL),
        if(is_past, result, ''), began, space, concat(name, '-', replica), pod_node(replica), name, run, name, sort,
        owner, line, [concat('project=', toString(person % 70))], concat('pool-', toString(number % 5)), 'A100',
        cards, 1, 4000, 17179869184
    FROM numbers({{first:UInt64}}, {{rows:UInt64}})
    ARRAY JOIN range(size * has_started) AS replica"""


def fill_jobs(warehouse: Warehouse, past: int, current: int = 200, nodes: int = 1000) -> None:
    """Store a year of `past` finished jobs and `current` that run or wait, with their events and allocations."""
    for first in range(0, past + current, _BATCH):
        batch = {"past": past, "nodes": nodes, "first": first, "rows": min(_BATCH, past + current - first)}
        warehouse.execute(_EVENTS, batch)
        warehouse.execute(_ALLOCATIONS, batch)
    warehouse.store([Mark(cluster=CLUSTER, healthy=END, live=False)])
