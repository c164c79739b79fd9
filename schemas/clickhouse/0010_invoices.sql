-- A close writes its charges and its document under a random `attempt`, and then one row here. Only the attempts
-- in this table count. The month is the insert's deduplication token, so of two closes at once one is stored.
CREATE TABLE IF NOT EXISTS invoice_closings
(
    month String,
    attempt String,
    digest String,
    charges UInt64
)
ENGINE = MergeTree
ORDER BY month
SETTINGS non_replicated_deduplication_window = 10000;

-- `checked` has a fingerprint of the ledger for each month that the invoice took into account.
CREATE TABLE IF NOT EXISTS invoice_documents
(
    attempt String,
    document String CODEC(ZSTD),
    checked Map(String, String)
)
ENGINE = ReplacingMergeTree
ORDER BY attempt;

-- What each pod has been invoiced. Its quantity in hours is numerator / denominator / 3,600,000.
CREATE TABLE IF NOT EXISTS invoice_entries
(
    attempt LowCardinality(String),
    position UInt64,
    month LowCardinality(String),
    usage_month LowCardinality(String),
    kind LowCardinality(String),
    created Int64,
    uid String,
    namespace LowCardinality(String),
    pod String,
    cluster LowCardinality(String),
    job String,
    user LowCardinality(String),
    team LowCardinality(String),
    resource LowCardinality(String),
    model LowCardinality(String),
    pool LowCardinality(String),
    price String,
    numerator String,
    denominator UInt64,
    start Int64,
    `end` Int64,
    estimated Bool,
    reason LowCardinality(String)
)
ENGINE = ReplacingMergeTree
PARTITION BY usage_month
ORDER BY (created, uid, namespace, pod, month, attempt, position);

CREATE TABLE IF NOT EXISTS ledger_credits
(
    given Int64,
    id String,
    reason String,
    start Int64,
    `end` Int64,
    cluster String,
    node String,
    team String,
    namespace String,
    job String
)
ENGINE = ReplacingMergeTree
ORDER BY (given, id, cluster);

-- Retention has removed some of the ledger from before the latest of these instants.
CREATE TABLE IF NOT EXISTS ledger_horizons
(
    horizon Int64
)
ENGINE = ReplacingMergeTree
ORDER BY horizon;

CREATE VIEW IF NOT EXISTS invoice_lines AS
SELECT
    JSONExtractString(document, 'month') AS month, JSONExtractString(document, 'currency') AS currency,
    line.team AS team, line.resource AS resource, line.class AS class, line.usageMonth AS usage_month,
    line.description AS description, line.model AS model, line.pool AS pool,
    toDecimal128(line.quantity, 6) AS quantity, line.unit AS unit, toDecimal128(line.price, 18) AS price,
    toDecimal128(line.amount, 4) AS amount, line.reason AS reason
FROM (SELECT document FROM invoice_documents FINAL WHERE attempt IN (SELECT attempt FROM invoice_closings))
ARRAY JOIN JSONExtract(document, 'lines', 'Array(Tuple(team String, resource String, class String, usageMonth String,
    description String, model String, pool String, quantity String, unit String, price String, amount String,
    reason String))') AS line;

CREATE VIEW IF NOT EXISTS invoice_charges AS
SELECT
    month, usage_month, kind, cluster, uid, namespace, pod, job, user, team, resource, model, pool,
    toFloat64(numerator) / denominator / 3600000 AS quantity, toFloat64(price) AS unit_price,
    start AS start_ms, `end` AS end_ms,
    fromUnixTimestamp64Milli(start, 'UTC') AS start_at, fromUnixTimestamp64Milli(`end`, 'UTC') AS end_at,
    estimated, reason
FROM invoice_entries FINAL
WHERE attempt IN (SELECT attempt FROM invoice_closings);

CREATE VIEW IF NOT EXISTS credits AS
SELECT
    fromUnixTimestamp64Milli(given, 'UTC') AS given_at, reason, start AS start_ms, `end` AS end_ms,
    fromUnixTimestamp64Milli(start, 'UTC') AS start_at, fromUnixTimestamp64Milli(`end`, 'UTC') AS end_at,
    cluster, node, team, namespace, job
FROM ledger_credits FINAL;
