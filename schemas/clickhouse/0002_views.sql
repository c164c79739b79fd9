-- The public views, described in docs/sql.md. Each time is there twice: `_at` to read, `_ms` to compute with.

CREATE VIEW IF NOT EXISTS clusters AS
SELECT cluster, healthy AS mark_ms, fromUnixTimestamp64Milli(healthy, 'UTC') AS mark_at, live
FROM ledger_marks FINAL;

CREATE VIEW IF NOT EXISTS allocations AS
WITH (SELECT mapFromArrays(groupArray(cluster), groupArray(mark_ms)) FROM clusters) AS marks
SELECT
    cluster, uid, segment, namespace, pod, node, job, jobUid AS job_uid,
    workload, workloadKind AS workload_kind, role, user, queue, labels,
    pool, model, instanceType AS instance_type, capacityType AS capacity_type, zone,
    gpuNumerator / gpuDenominator AS gpus, gpuNumerator AS gpu_numerator, gpuDenominator AS gpu_denominator,
    cpuMilli / 1000 AS cpus, cpuMilli AS cpu_milli, memoryBytes AS memory_bytes,
    created AS created_ms,
    start AS start_ms,
    `end` AS end_ms,
    greatest(start, ifNull(`end`, marks[cluster])) AS until_ms,
    runningAt AS running_ms,
    terminatingAt AS terminating_ms,
    fromUnixTimestamp64Milli(start, 'UTC') AS start_at,
    fromUnixTimestamp64Milli(`end`, 'UTC') AS end_at,
    fromUnixTimestamp64Milli(until_ms, 'UTC') AS until_at,
    toBool(`end` IS NULL) AS open,
    estimated, outcome,
    (until_ms - start) / 3600000 AS hours,
    gpus * (until_ms - start) / 3600000 AS gpu_hours,
    containers, gpuRequest AS gpu_request, gpuDetails AS gpu_details
FROM ledger_allocations FINAL;

CREATE VIEW IF NOT EXISTS daily_usage AS
WITH to_ms - from_ms AS held_ms
SELECT
    addDays(toDate32('1970-01-01'), day_number) AS day,
    greatest(start_ms, day_number * 86400000) AS from_ms,
    least(until_ms, (day_number + 1) * 86400000) AS to_ms,
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, user, queue, labels,
    pool, model, instance_type, capacity_type, zone, gpus, estimated, outcome,
    held_ms / 3600000 AS hours,
    gpus * held_ms / 3600000 AS gpu_hours,
    cpus * held_ms / 3600000 AS cpu_hours,
    memory_bytes / 1073741824 * held_ms / 3600000 AS memory_gib_hours
FROM (SELECT * EXCEPT (hours, gpu_hours) FROM allocations WHERE until_ms > start_ms)
ARRAY JOIN range(intDiv(start_ms, 86400000), intDiv(until_ms - 1, 86400000) + 1) AS day_number;

CREATE VIEW IF NOT EXISTS node_capacity AS
WITH (SELECT mapFromArrays(groupArray(cluster), groupArray(mark_ms)) FROM clusters) AS marks
SELECT
    cluster, node, ready, schedulable,
    pool, model, instanceType AS instance_type, capacityType AS capacity_type, zone,
    gpus, unhealthyGpus AS unhealthy_gpus,
    if(ready AND schedulable, greatest(gpus - unhealthyGpus, 0), 0) AS usable_gpus,
    cpuMilli / 1000 AS cpus, cpuMilli AS cpu_milli, memoryBytes AS memory_bytes,
    time AS start_ms,
    next AS end_ms,
    greatest(time, ifNull(next, marks[cluster])) AS until_ms,
    fromUnixTimestamp64Milli(time, 'UTC') AS start_at,
    fromUnixTimestamp64Milli(next, 'UTC') AS end_at,
    fromUnixTimestamp64Milli(until_ms, 'UTC') AS until_at,
    gpus * (until_ms - time) / 3600000 AS gpu_hours,
    gpuDetails AS gpu_details, object
FROM
(
    SELECT *, leadInFrame(toNullable(time))
        OVER (PARTITION BY cluster, node ORDER BY time ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS next
    FROM ledger_nodes FINAL
)
WHERE present;

CREATE VIEW IF NOT EXISTS gaps AS
SELECT
    cluster, start AS start_ms, `end` AS end_ms,
    fromUnixTimestamp64Milli(start, 'UTC') AS start_at, fromUnixTimestamp64Milli(`end`, 'UTC') AS end_at,
    (`end` - start) / 3600000 AS hours
FROM ledger_gaps FINAL;

CREATE VIEW IF NOT EXISTS queue_states AS
SELECT
    cluster, queue, time AS time_ms, fromUnixTimestamp64Milli(time, 'UTC') AS time_at,
    present, parent, open, weight, guarantee, capability, deserved, allocated, pending,
    runningJobs AS running_jobs, waitingJobs AS waiting_jobs, line, history
FROM ledger_queues FINAL;

CREATE VIEW IF NOT EXISTS scheduling_events AS
SELECT
    cluster, id, position, time AS time_ms, fromUnixTimestamp64Milli(time, 'UTC') AS time_at,
    type, source, subject,
    substringIndex(subject, '/', 1) AS namespace, substring(subject, length(namespace) + 2) AS job,
    jobUid AS job_uid, mode, queue, user, data
FROM ledger_events FINAL;

CREATE VIEW IF NOT EXISTS dead_letters AS
SELECT cluster, place, cause, content, stored AS stored_ms, fromUnixTimestamp64Milli(stored, 'UTC') AS stored_at
FROM ledger_dead_letters FINAL;

CREATE VIEW IF NOT EXISTS jobs AS
WITH
    JSONExtract(latest_description, 'Tuple(kind String, workload String, minMembers Int64, pods Int64,
        gpus Float64, priority Int64, submitted String, started String, finished String, outcome String,
        gpuHours Nullable(Float64))') AS fields,
    JSONExtract(latest_wait, 'Tuple(reason String, message String)') AS wait_fields
SELECT
    cluster, job_uid,
    substringIndex(latest.1, '/', 1) AS namespace, substring(latest.1, length(namespace) + 2) AS job,
    latest.2 AS queue, latest.3 AS user, latest.4 AS mode,
    fields.kind AS kind, fields.workload AS workload, fields.minMembers AS min_members, fields.pods AS pods,
    fields.gpus AS gpus, fields.priority AS priority,
    ifNull(parseDateTime64BestEffortOrNull(fields.submitted, 3, 'UTC'),
        fromUnixTimestamp64Milli(first_ms, 'UTC')) AS submitted_at,
    parseDateTime64BestEffortOrNull(fields.started, 3, 'UTC') AS started_at,
    parseDateTime64BestEffortOrNull(fields.finished, 3, 'UTC') AS finished_at,
    toUnixTimestamp64Milli(submitted_at) AS submitted_ms,
    toUnixTimestamp64Milli(started_at) AS started_ms,
    toUnixTimestamp64Milli(finished_at) AS finished_ms,
    multiIf(finished_at IS NOT NULL, 'finished', started_at IS NOT NULL, 'running', 'waiting') AS state,
    if(started_ms < submitted_ms, 0, started_ms - submitted_ms) / 1000 AS wait_seconds,
    fields.outcome AS outcome, fields.gpuHours AS gpu_hours, preemptions,
    wait_fields.reason AS waiting_reason, wait_fields.message AS waiting_message,
    latest_wait AS waiting, waiting_ms,
    training,
    last_event_ms
FROM
(
    WITH type IN ('slotstream.job.submitted', 'slotstream.job.admitted', 'slotstream.job.started',
        'slotstream.job.updated', 'slotstream.job.finished') AS describes
    SELECT
        cluster, job_uid,
        argMax((subject, queue, user, mode), (describes, time_ms, position)) AS latest,
        argMaxIf(data, (type = 'slotstream.job.finished', time_ms, position), describes) AS latest_description,
        argMaxIf(data, (time_ms, position), type = 'slotstream.job.waiting') AS latest_wait,
        argMaxIf(JSONExtractRaw(data, 'training'), (time_ms, position), JSONType(data, 'training') = 'Object')
            AS training,
        maxOrNullIf(time_ms, type = 'slotstream.job.waiting') AS waiting_ms,
        countIf(type = 'slotstream.job.preempted') AS preemptions,
        min(time_ms) AS first_ms,
        max(time_ms) AS last_event_ms
    FROM scheduling_events
    WHERE job_uid != ''
    GROUP BY cluster, job_uid
);
