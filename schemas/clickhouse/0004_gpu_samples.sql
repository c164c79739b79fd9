-- How busy an allocation's devices were at `time`. A row stands for the interval from `since` to `time`.
CREATE TABLE IF NOT EXISTS ledger_gpu_samples
(
    cluster LowCardinality(String),
    time Int64 CODEC(Delta, ZSTD),
    uid String CODEC(ZSTD),
    segment UInt64 CODEC(ZSTD),
    since Int64 CODEC(Delta, ZSTD),
    utilization Float64 CODEC(ZSTD),
    memoryBytes UInt64 CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(toDateTime64(intDiv(time, 1000), 0, 'UTC'))
ORDER BY (cluster, time, uid, segment);

-- The measured parts of allocations: a row for each sample, clipped to its allocation.
CREATE VIEW IF NOT EXISTS gpu_activity AS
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
    utilization * measured_gpu_hours AS used_gpu_hours
FROM (SELECT * FROM ledger_gpu_samples FINAL) AS samples
JOIN
(
    SELECT
        cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, role, user, queue,
        labels, pool, model, instance_type, capacity_type, zone, gpus, open,
        start_ms AS held_from, until_ms AS held_until
    FROM allocations
    WHERE gpus > 0 AND until_ms >= (SELECT minOrNull(since) FROM ledger_gpu_samples)
) AS held USING (cluster, uid, segment);

-- Open allocations whose latest samples are all below 5% utilization. Only measured time counts as idle.
CREATE VIEW IF NOT EXISTS idle_holders AS
WITH samples AS
(
    SELECT * FROM ledger_gpu_samples FINAL
    WHERE (cluster, uid, segment) IN (SELECT cluster, uid, segment FROM allocations WHERE open AND gpus > 0)
)
SELECT
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, user, queue, labels,
    pool, model, gpus,
    greatest(first_idle, start_ms) AS idle_since_ms,
    fromUnixTimestamp64Milli(idle_since_ms, 'UTC') AS idle_since_at,
    sampled_ms - (idle_since_ms - first_idle) AS idle_ms,
    idle_ms / 3600000 AS idle_hours,
    gpus * idle_hours AS idle_gpu_hours
FROM
(
    SELECT cluster, uid, segment, min(since) AS first_idle, sum(time - since) AS sampled_ms
    FROM samples
    JOIN (SELECT cluster, uid, segment, maxIf(time, utilization >= 0.05) AS busy FROM samples GROUP BY ALL) AS latest
        USING (cluster, uid, segment)
    WHERE time > busy
    GROUP BY cluster, uid, segment
) AS idle
JOIN (SELECT * FROM allocations WHERE open AND gpus > 0) AS held USING (cluster, uid, segment);
