-- Whether the user is the Namespace's, or was checked at admission. False in the rows stored before.
ALTER TABLE ledger_allocations ADD COLUMN IF NOT EXISTS verified Bool;

CREATE OR REPLACE VIEW all_allocations AS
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
    containers, gpuRequest AS gpu_request, gpuDetails AS gpu_details, verified
FROM ledger_allocations FINAL;

-- A view's columns are fixed when it is made, even those of `*`.
CREATE OR REPLACE VIEW allocations AS
SELECT * FROM all_allocations
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, created_ms, uid) NOT IN (SELECT * FROM ledger_pod_copies);

CREATE OR REPLACE VIEW gpu_activity AS
SELECT
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, role, user, queue, labels,
    pool, model, instance_type, capacity_type, zone, gpus, open,
    time AS sample_ms,
    greatest(since, held_from) AS start_ms,
    greatest(start_ms, least(time, held_until)) AS until_ms,
    fromUnixTimestamp64Milli(start_ms, 'UTC') AS start_at,
    fromUnixTimestamp64Milli(until_ms, 'UTC') AS until_at,
    utilization, memoryBytes AS used_memory_bytes,
    gpus * (until_ms - start_ms) / 3600000 AS measured_gpu_hours,
    utilization * measured_gpu_hours AS used_gpu_hours,
    verified
FROM (SELECT * FROM ledger_gpu_samples FINAL) AS samples
JOIN
(
    SELECT
        cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, role, user, queue,
        labels, pool, model, instance_type, capacity_type, zone, gpus, open, verified,
        start_ms AS held_from, until_ms AS held_until
    FROM allocations
    WHERE gpus > 0 AND until_ms >= (SELECT minOrNull(since) FROM ledger_gpu_samples)
) AS held USING (cluster, uid, segment);
