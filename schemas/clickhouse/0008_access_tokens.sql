-- A token has a row, and a second one once it is revoked. `digest` is its SHA-256; the token itself is not stored.
CREATE TABLE IF NOT EXISTS access_tokens
(
    id String,
    digest String,
    role LowCardinality(String),
    name String,
    created Int64,
    expires Int64,
    revoked Int64
)
ENGINE = ReplacingMergeTree(revoked)
ORDER BY id;
