-- Two tables that ClickHouse derives from each insert of events, so that finding jobs costs what is found. Storing
-- an event twice changes neither, and so whoever repeats an interrupted insert completes them too.

-- A row for each job. `ending` is the precedence and the time of its `finished` event, or 0 without one.
CREATE TABLE IF NOT EXISTS derived_jobs
(
    jobUid String,
    cluster LowCardinality(String),
    subject SimpleAggregateFunction(max, String),
    first SimpleAggregateFunction(min, Int64),
    last SimpleAggregateFunction(max, Int64),
    ending SimpleAggregateFunction(max, UInt128),
    -- Each value follows 32 characters that rank it. Strings are merged several times faster than tuples.
    rankedQueue SimpleAggregateFunction(max, String),
    rankedUser SimpleAggregateFunction(max, String),
    rankedKind SimpleAggregateFunction(max, String),
    rankedWorkload SimpleAggregateFunction(max, String)
)
ENGINE = AggregatingMergeTree
ORDER BY (jobUid, cluster)
SETTINGS index_granularity = 128, min_compress_block_size = 4096;

-- Jobs' events once more, in granules small enough to fetch those of a few hundred jobs among millions.
CREATE TABLE IF NOT EXISTS derived_job_events
(
    jobUid String,
    cluster LowCardinality(String),
    id String CODEC(ZSTD),
    precedence UInt64,
    position Int64,
    time Int64,
    type LowCardinality(String),
    subject String CODEC(ZSTD),
    mode LowCardinality(String),
    queue LowCardinality(String),
    user LowCardinality(String),
    data String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(precedence)
ORDER BY (jobUid, cluster, id)
SETTINGS index_granularity = 64, min_compress_block_size = 4096;

CREATE MATERIALIZED VIEW IF NOT EXISTS derive_jobs TO derived_jobs AS
WITH
    concat(leftPad(hex(time), 16, '0'), leftPad(hex(position), 16, '0')) AS rank,
    JSONExtract(data, 'Tuple(kind String, workload String, training Tuple(kind String))') AS fields
SELECT
    jobUid, cluster, subject, time AS first, time AS last,
    if(type = 'slotstream.job.finished', bitShiftLeft(toUInt128(precedence) + 1, 64) + toUInt64(time), 0) AS ending,
    concat(rank, queue) AS rankedQueue, concat(rank, user) AS rankedUser,
    if(fields.kind = '', '', concat(rank, if(fields.training.kind = '', fields.kind, fields.training.kind)))
        AS rankedKind,
    if(fields.kind = '', '', concat(rank, fields.workload)) AS rankedWorkload
FROM derived_job_events;

CREATE MATERIALIZED VIEW IF NOT EXISTS derive_job_events TO derived_job_events AS
SELECT
    jobUid, cluster, id, precedence, position, time, type, subject, mode, queue, user,
    if(type IN ('slotstream.job.placed', 'slotstream.job.bound'), '', ledger_events.data) AS data
FROM ledger_events WHERE jobUid != '';

-- What was stored before. It comes last, so that an event that arrives meanwhile is not missed.
INSERT INTO derived_job_events
SELECT
    jobUid, cluster, id, precedence, position, time, type, subject, mode, queue, user,
    if(type IN ('slotstream.job.placed', 'slotstream.job.bound'), '', ledger_events.data) AS data
FROM ledger_events WHERE jobUid != '';

CREATE VIEW IF NOT EXISTS ledger_all_runs AS
SELECT
    cluster, jobUid AS job_uid, subject,
    substringIndex(subject, '/', 1) AS namespace, substring(subject, length(namespace) + 2) AS job,
    substring(rankedQueue, 33) AS queue, substring(rankedUser, 33) AS user,
    substring(rankedKind, 33) AS kind, substring(rankedWorkload, 33) AS workload,
    first AS first_ms, last AS last_ms, if(ending = 0, NULL, toInt64(ending)) AS finished_ms
FROM derived_jobs FINAL;

CREATE VIEW IF NOT EXISTS ledger_runs AS
SELECT * FROM ledger_all_runs
WHERE (SELECT count() FROM ledger_twins) = 0 OR (cluster, job_uid) NOT IN (SELECT * FROM ledger_job_copies);

CREATE VIEW IF NOT EXISTS ledger_run_events AS
SELECT
    cluster, jobUid AS job_uid, substringIndex(subject, '/', 1) AS namespace, position, time AS time_ms,
    type, mode, queue, user, data
FROM derived_job_events FINAL;

-- Leads from a job to its allocations, which are sorted by creation.
ALTER TABLE ledger_allocations MODIFY SETTING deduplicate_merge_projection_mode = 'rebuild';

ALTER TABLE ledger_allocations ADD PROJECTION IF NOT EXISTS by_job (SELECT jobUid, created ORDER BY jobUid);

ALTER TABLE ledger_allocations MATERIALIZE PROJECTION by_job;
