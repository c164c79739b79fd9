-- The latest row holds all prices and teams, so that a reader never sees half of a change.
CREATE TABLE IF NOT EXISTS billing_rules
(
    written Int64,
    settings String,
    currency String,
    changes Array(Int64),
    prices Array(Tuple(from_ms Int64, to_ms Int64, instance_type String, model String, pool String,
        capacity_type String, cluster String, gpu_hour Float64)),
    teams Array(Tuple(kind String, member String, team String, from_ms Int64, to_ms Int64))
)
ENGINE = MergeTree
ORDER BY written;

CREATE VIEW IF NOT EXISTS prices AS
SELECT
    precedence, rule.instance_type AS instance_type, rule.model AS model, rule.pool AS pool,
    rule.capacity_type AS capacity_type, rule.cluster AS cluster, rule.gpu_hour AS gpu_hour, currency,
    rule.from_ms AS from_ms, rule.to_ms AS to_ms,
    fromUnixTimestamp64Milli(from_ms, 'UTC') AS from_at, fromUnixTimestamp64Milli(to_ms, 'UTC') AS to_at
FROM (SELECT currency, prices FROM billing_rules ORDER BY written DESC LIMIT 1)
ARRAY JOIN prices AS rule, arrayEnumerate(prices) AS precedence;

CREATE VIEW IF NOT EXISTS teams AS
SELECT
    spell.kind AS kind, spell.member AS member, spell.team AS team,
    spell.from_ms AS from_ms, spell.to_ms AS to_ms,
    fromUnixTimestamp64Milli(from_ms, 'UTC') AS from_at, fromUnixTimestamp64Milli(to_ms, 'UTC') AS to_at
FROM (SELECT teams FROM billing_rules ORDER BY written DESC LIMIT 1)
ARRAY JOIN teams AS spell;

-- A day is cut again wherever a price or a team changes within it.
CREATE VIEW IF NOT EXISTS daily_costs AS
WITH
    (SELECT argMax(prices, written) FROM billing_rules) AS rules,
    (SELECT argMax(changes, written) FROM billing_rules) AS cuts,
    (piece_to - piece_from) / (day_to - day_from) AS share,
    arrayFirstIndex(
        rule -> piece_from >= rule.1 AND piece_from < rule.2
            AND (rule.3 = '' OR rule.3 = instance_type) AND (rule.4 = '' OR rule.4 = model)
            AND (rule.5 = '' OR rule.5 = pool) AND (rule.6 = '' OR rule.6 = capacity_type)
            AND (rule.7 = '' OR rule.7 = cluster),
        rules) AS rule_number
SELECT
    day, piece_from AS from_ms, piece_to AS to_ms,
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, user, queue, labels,
    pool, model, instance_type, capacity_type, zone, gpus, estimated, outcome,
    day_hours * share AS hours, day_gpu_hours * share AS gpu_hours, day_cpu_hours * share AS cpu_hours,
    day_memory_gib_hours * share AS memory_gib_hours,
    multiIf(piece_from < namespace_to, namespace_team, piece_from < user_to, user_team, '') AS team,
    if(rule_number = 0, NULL, rules[rule_number].8) AS price,
    price * gpu_hours AS cost,
    if(rule_number = 0, gpu_hours, 0) AS unpriced_gpu_hours,
    ifNull((SELECT argMax(currency, written) FROM billing_rules), '') AS currency
FROM
(
    WITH arrayFilter(cut -> cut > from_ms AND cut < to_ms, cuts) AS inner_cuts
    SELECT
        * EXCEPT (from_ms, to_ms, hours, gpu_hours, cpu_hours, memory_gib_hours),
        from_ms AS day_from, to_ms AS day_to, hours AS day_hours, gpu_hours AS day_gpu_hours,
        cpu_hours AS day_cpu_hours, memory_gib_hours AS day_memory_gib_hours, piece_from, piece_to
    FROM daily_usage
    ARRAY JOIN arrayPushFront(inner_cuts, from_ms) AS piece_from, arrayPushBack(inner_cuts, to_ms) AS piece_to
) AS pieces
ASOF LEFT JOIN
(
    SELECT member AS member_namespace, team AS namespace_team, from_ms AS namespace_from, to_ms AS namespace_to
    FROM teams WHERE kind = 'namespace'
) AS by_namespace ON namespace = member_namespace AND piece_from >= namespace_from
ASOF LEFT JOIN
(
    SELECT member AS member_user, team AS user_team, from_ms AS user_from, to_ms AS user_to
    FROM teams WHERE kind = 'user'
) AS by_user ON user = member_user AND piece_from >= user_from;
