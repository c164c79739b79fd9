-- The tables mirror the messages: the same field names, and times in milliseconds since the epoch.
-- They hold duplicates and superseded versions. Read the views instead.

-- Nothing in a partition or sort key may differ between two versions of a row, or both would survive.
CREATE TABLE IF NOT EXISTS ledger_allocations
(
    cluster LowCardinality(String),
    uid String,
    segment UInt64,
    version UInt64,
    created Int64 CODEC(Delta, LZ4),
    start Int64 CODEC(Delta, LZ4),
    `end` Nullable(Int64),
    estimated Bool,
    outcome LowCardinality(String),
    runningAt Nullable(Int64),
    terminatingAt Nullable(Int64),
    namespace LowCardinality(String),
    pod String,
    node LowCardinality(String),
    job String,
    jobUid String,
    workload String,
    workloadKind LowCardinality(String),
    role LowCardinality(String),
    containers Map(LowCardinality(String), String),
    user LowCardinality(String),
    queue LowCardinality(String),
    labels Array(LowCardinality(String)),
    pool LowCardinality(String),
    model LowCardinality(String),
    instanceType LowCardinality(String),
    capacityType LowCardinality(String),
    zone LowCardinality(String),
    gpuNumerator UInt64,
    gpuDenominator UInt64,
    gpuRequest Map(LowCardinality(String), String),
    gpuDetails String,
    cpuMilli UInt64,
    memoryBytes UInt64,
    INDEX held (start, `end`) TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(toDateTime64(intDiv(created, 1000), 0, 'UTC'))
PRIMARY KEY (created)
ORDER BY (created, cluster, uid, segment)
-- Small granules: one long-lived allocation makes every later report read its whole granule.
SETTINGS index_granularity = 256, min_compress_block_size = 4096;

CREATE TABLE IF NOT EXISTS ledger_nodes
(
    cluster LowCardinality(String),
    node String,
    time Int64,
    revision UInt64,
    present Bool,
    ready Bool,
    schedulable Bool,
    pool LowCardinality(String),
    model LowCardinality(String),
    instanceType LowCardinality(String),
    capacityType LowCardinality(String),
    zone LowCardinality(String),
    gpus Float64,
    unhealthyGpus Float64,
    cpuMilli UInt64,
    memoryBytes UInt64,
    gpuDetails String,
    object String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY (cluster, node, time);

CREATE TABLE IF NOT EXISTS ledger_marks
(
    cluster String,
    healthy Int64,
    live Bool
)
ENGINE = ReplacingMergeTree(healthy)
ORDER BY cluster;

CREATE TABLE IF NOT EXISTS ledger_gaps
(
    cluster String,
    start Int64,
    `end` Int64
)
ENGINE = ReplacingMergeTree(`end`)
ORDER BY (cluster, start);

CREATE TABLE IF NOT EXISTS ledger_queues
(
    cluster LowCardinality(String),
    queue LowCardinality(String),
    time Int64,
    present Bool,
    parent LowCardinality(String),
    open Bool,
    weight Int64,
    guarantee Map(LowCardinality(String), Float64),
    capability Map(LowCardinality(String), Float64),
    deserved Map(LowCardinality(String), Float64),
    allocated Map(LowCardinality(String), Float64),
    pending Map(LowCardinality(String), Float64),
    runningJobs Int64,
    waitingJobs Int64,
    line String CODEC(ZSTD),
    history String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
ORDER BY (cluster, queue, time);

-- `position` is the order of arrival. The first copy of an event wins, so a duplicate does not move it.
CREATE TABLE IF NOT EXISTS ledger_events
(
    cluster LowCardinality(String),
    jobUid String,
    id String,
    position Int64,
    precedence UInt64 MATERIALIZED 9223372036854775807 - position,
    time Int64,
    type LowCardinality(String),
    source LowCardinality(String),
    subject String,
    mode LowCardinality(String),
    queue LowCardinality(String),
    user LowCardinality(String),
    data String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(precedence)
ORDER BY (cluster, jobUid, id);

CREATE TABLE IF NOT EXISTS ledger_dead_letters
(
    cluster LowCardinality(String),
    place String,
    cause String,
    content String CODEC(ZSTD),
    stored Int64 DEFAULT toUnixTimestamp64Milli(now64())
)
ENGINE = ReplacingMergeTree
ORDER BY (cluster, place, cityHash64(cause, content));
