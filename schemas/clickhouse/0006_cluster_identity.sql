-- The UID of the cluster's kube-system Namespace, where it is known.
ALTER TABLE ledger_marks ADD COLUMN IF NOT EXISTS uid String;

CREATE OR REPLACE VIEW clusters AS
SELECT cluster, healthy AS mark_ms, fromUnixTimestamp64Milli(healthy, 'UTC') AS mark_at, live, uid
FROM ledger_marks FINAL;

-- An ending that a census inferred gives way to the engine's own, whichever arrives first.
ALTER TABLE ledger_events MODIFY COLUMN precedence UInt64
MATERIALIZED if(startsWith(source, '/slotstream-census/'), 0, 9223372036854775807 - position);

-- Two names are twins if some pod is stored under both. Each pair is here in both orders.
CREATE TABLE IF NOT EXISTS ledger_twins
(
    cluster String,
    twin String
)
ENGINE = ReplacingMergeTree
ORDER BY (cluster, twin);

INSERT INTO ledger_twins
SELECT DISTINCT one, other
FROM
(
    SELECT groupUniqArray(cluster) AS names FROM ledger_allocations
    WHERE (SELECT count() FROM clusters) > 1
    GROUP BY created, uid, namespace, pod HAVING length(names) > 1
)
ARRAY JOIN names AS one ARRAY JOIN names AS other
WHERE one != other;

-- The `all_` views hold what is stored under each name, so they hold twins' pods, nodes and jobs twice.
CREATE VIEW IF NOT EXISTS all_allocations AS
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

CREATE VIEW IF NOT EXISTS all_node_capacity AS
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

CREATE VIEW IF NOT EXISTS all_scheduling_events AS
SELECT
    cluster, id, position, time AS time_ms, fromUnixTimestamp64Milli(time, 'UTC') AS time_at,
    type, source, subject,
    substringIndex(subject, '/', 1) AS namespace, substring(subject, length(namespace) + 2) AS job,
    jobUid AS job_uid, mode, queue, user, data
FROM ledger_events FINAL;

CREATE VIEW IF NOT EXISTS all_jobs AS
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
    FROM all_scheduling_events
    WHERE job_uid != ''
    GROUP BY cluster, job_uid
);

-- Of several copies, one counts: a watched cluster's before a replay's, then the one that knows most, then
-- the one under the name that was stored first. The `_copies` views list the others.
CREATE VIEW IF NOT EXISTS ledger_twin_order AS
SELECT cluster, live, mark_ms, first_stored
FROM (SELECT DISTINCT cluster FROM ledger_twins) AS twins
LEFT JOIN clusters USING (cluster)
LEFT JOIN
(
    SELECT toString(cluster) AS cluster, min(position) AS first_stored FROM ledger_events
    WHERE cluster IN (SELECT cluster FROM ledger_twins) GROUP BY cluster
) AS arrivals USING (cluster);

CREATE VIEW IF NOT EXISTS ledger_pod_copies AS
SELECT cluster, created_ms, uid
FROM
(
    SELECT
        toString(cluster) AS cluster, created_ms, uid, namespace, pod,
        argMax(NOT open AND NOT estimated, segment) AS ended, max(until_ms) AS known_ms
    FROM all_allocations WHERE cluster IN (SELECT cluster FROM ledger_twins)
    GROUP BY cluster, created_ms, uid, namespace, pod
) AS pods
JOIN ledger_twin_order USING (cluster)
QUALIFY row_number() OVER (
    PARTITION BY created_ms, uid, namespace, pod
    ORDER BY live DESC, ended DESC, if(ended, 0, known_ms) DESC, first_stored, cluster) > 1;

CREATE VIEW IF NOT EXISTS ledger_node_copies AS
SELECT cluster, node, arrayJoin(starts) AS start_ms
FROM
(
    SELECT cluster, node, starts
    FROM
    (
        SELECT
            toString(cluster) AS cluster, node, JSONExtractString(object, 'metadata', 'uid') AS node_uid,
            groupArray(start_ms) AS starts, max(until_ms) AS known_ms
        FROM all_node_capacity WHERE cluster IN (SELECT cluster FROM ledger_twins)
        GROUP BY cluster, node, node_uid
    ) AS nodes
    JOIN ledger_twin_order USING (cluster)
    QUALIFY row_number() OVER (
        PARTITION BY node, node_uid ORDER BY live DESC, known_ms DESC, first_stored, cluster) > 1
);

CREATE VIEW IF NOT EXISTS ledger_job_copies AS
SELECT cluster, job_uid
FROM
(
    SELECT
        toString(cluster) AS cluster, job_uid, any(subject) AS name,
        max(type = 'slotstream.job.finished') AS ended
    FROM all_scheduling_events WHERE job_uid != '' AND cluster IN (SELECT cluster FROM ledger_twins)
    GROUP BY cluster, job_uid
) AS runs
JOIN ledger_twin_order USING (cluster)
QUALIFY row_number() OVER (
    PARTITION BY job_uid, name ORDER BY live DESC, ended DESC, if(ended, 0, mark_ms) DESC, first_stored, cluster) > 1;

-- The first condition is a constant, so a history without twins never looks for copies.
CREATE OR REPLACE VIEW allocations AS
SELECT * FROM all_allocations
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, created_ms, uid) NOT IN (SELECT * FROM ledger_pod_copies);

CREATE OR REPLACE VIEW node_capacity AS
SELECT * FROM all_node_capacity
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, node, start_ms) NOT IN (SELECT * FROM ledger_node_copies);

CREATE OR REPLACE VIEW scheduling_events AS
SELECT * FROM all_scheduling_events
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, job_uid) NOT IN (SELECT * FROM ledger_job_copies);

CREATE OR REPLACE VIEW jobs AS
SELECT * FROM all_jobs
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, job_uid) NOT IN (SELECT * FROM ledger_job_copies);
