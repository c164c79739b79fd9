-- A rollup of the allocations that were created on each UTC day. All versions of an allocation share that day.
-- A day's rollup counts only while the digest of the day's stored rows is the one that it was made from. The digest
-- is a projection, which is written with the rows themselves, so no insert, deletion or crash can get past it.

-- It covers every column that the rollup reads.
ALTER TABLE ledger_allocations ADD COLUMN IF NOT EXISTS digest UInt64 MATERIALIZED sipHash64(
    created, cluster, uid, segment, version, start, `end` IS NULL, ifNull(`end`, 0), estimated, outcome,
    namespace, user, verified, queue, workloadKind, labels, pool, model, instanceType, capacityType, zone,
    gpuNumerator, gpuDenominator, cpuMilli, memoryBytes) CODEC(NONE);

ALTER TABLE ledger_allocations ADD PROJECTION IF NOT EXISTS by_day
(SELECT intDiv(created, 86400000), count(), sum(digest) GROUP BY intDiv(created, 86400000));

ALTER TABLE ledger_allocations MATERIALIZE PROJECTION by_day;

-- The digests of single days, and of blocks of 32 days, which begin with `day`.
CREATE VIEW IF NOT EXISTS ledger_days AS
SELECT days, intDiv(created_day, days) * days AS day, sum(stored) AS versions, sum(summed) AS day_digest
FROM
(
    SELECT intDiv(created, 86400000) AS created_day, count() AS stored, sum(digest) AS summed
    FROM ledger_allocations GROUP BY created_day
)
ARRAY JOIN [1, 32] AS days
GROUP BY days, day;

-- A build is one row, so it is stored whole or not at all. Its `entries` are sums by keys and by the time of the
-- use, between `cuts`: for a day the billing zone's midnights, for a block its months and the changes of prices and
-- teams. `first_ms` and `last_ms` bound those. An `open` entry has no end, and holds the amounts of one millisecond.
-- The entries leave out the rare allocations that were created at the `unsettled` instants.
CREATE TABLE IF NOT EXISTS derived_days
(
    days UInt8,
    day Int64,
    build Int64 DEFAULT bitShiftRight(rand64(), 1),
    versions UInt64,
    day_digest UInt64,
    calendar String,
    unsettled Array(Int64),
    first_ms Int64,
    last_ms Int64,
    open_since Int64,
    last_ends Map(String, Int64),
    cuts Array(Int64),
    entries Nested(
        cluster LowCardinality(String),
        namespace LowCardinality(String),
        user LowCardinality(String),
        verified Bool,
        queue LowCardinality(String),
        workload_kind LowCardinality(String),
        labels Array(LowCardinality(String)),
        pool LowCardinality(String),
        model LowCardinality(String),
        instance_type LowCardinality(String),
        capacity_type LowCardinality(String),
        zone LowCardinality(String),
        start_ms Int64,
        until_ms Int64,
        open Bool,
        lasted Bool,
        gpu_ms Float64,
        cpu_milli_ms Float64,
        byte_ms Float64,
        estimated_ms Float64,
        preempted_ms Float64)
)
ENGINE = ReplacingMergeTree
PARTITION BY (days, intDiv(day, 32 * days))
ORDER BY (days, day)
SETTINGS min_bytes_for_wide_part = 1048576;

CREATE VIEW IF NOT EXISTS ledger_settled_usage AS
WITH (SELECT mapFromArrays(groupArray(cluster), groupArray(mark_ms)) FROM clusters) AS marks
SELECT
    build, cluster, namespace, user, verified, queue, workload_kind, labels, pool, model, instance_type,
    capacity_type, zone, start_ms, open, lasted, gpu_ms, cpu_milli_ms, byte_ms, estimated_ms, preempted_ms,
    if(open, NULL, ended) AS end_ms, if(open, greatest(start_ms, marks[cluster]), ended) AS until_ms
FROM derived_days
ARRAY JOIN
    entries.cluster AS cluster, entries.namespace AS namespace, entries.user AS user, entries.verified AS verified,
    entries.queue AS queue, entries.workload_kind AS workload_kind, entries.labels AS labels, entries.pool AS pool,
    entries.model AS model, entries.instance_type AS instance_type, entries.capacity_type AS capacity_type,
    entries.zone AS zone, entries.start_ms AS start_ms, entries.open AS open, entries.lasted AS lasted,
    entries.gpu_ms AS gpu_ms, entries.cpu_milli_ms AS cpu_milli_ms, entries.byte_ms AS byte_ms,
    entries.estimated_ms AS estimated_ms, entries.preempted_ms AS preempted_ms, entries.until_ms AS ended;
