-- Each scheduling policy that a cluster has had. A row is never deleted by retention.

CREATE TABLE IF NOT EXISTS ledger_policies
(
    cluster String,
    time Int64,
    version UInt64,
    source String,
    changes Array(String),
    scheduling String
)
ENGINE = ReplacingMergeTree
ORDER BY (cluster, time, version);

CREATE VIEW IF NOT EXISTS policy_changes AS
SELECT
    cluster, time AS time_ms, fromUnixTimestamp64Milli(time, 'UTC') AS time_at, version, source, changes, scheduling
FROM ledger_policies FINAL;
