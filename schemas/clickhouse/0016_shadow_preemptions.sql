-- An eviction that shadow mode only announced is no preemption.
CREATE OR REPLACE VIEW all_jobs AS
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
    last_event_ms,
    shadow_preemptions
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
        countIf(type = 'slotstream.job.preempted' AND events.mode != 'shadow') AS preemptions,
        countIf(type = 'slotstream.job.preempted' AND events.mode = 'shadow') AS shadow_preemptions,
        min(time_ms) AS first_ms,
        max(time_ms) AS last_event_ms
    FROM all_scheduling_events AS events
    WHERE job_uid != ''
    GROUP BY cluster, job_uid
);

CREATE OR REPLACE VIEW jobs AS
SELECT * FROM all_jobs
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, job_uid) NOT IN (SELECT * FROM ledger_job_copies);
