-- Each row of billing_rules is a version. `source` is the command that stored it.
ALTER TABLE billing_rules ADD COLUMN IF NOT EXISTS source String;

-- The order is worked out here, because rows that 0.1.0 stored have a model's price before a pool's.
CREATE OR REPLACE VIEW prices AS
SELECT
    precedence, rule.instance_type AS instance_type, rule.model AS model, rule.pool AS pool,
    rule.capacity_type AS capacity_type, rule.cluster AS cluster, rule.gpu_hour AS gpu_hour, currency,
    rule.from_ms AS from_ms, rule.to_ms AS to_ms,
    fromUnixTimestamp64Milli(from_ms, 'UTC') AS from_at, fromUnixTimestamp64Milli(to_ms, 'UTC') AS to_at
FROM
(
    SELECT currency, arraySort((each, place) -> (each.pool = '', place), prices, arrayEnumerate(prices)) AS ranked
    FROM billing_rules ORDER BY written DESC LIMIT 1
)
ARRAY JOIN ranked AS rule, arrayEnumerate(ranked) AS precedence;

-- Days are those of the billing zone.
CREATE OR REPLACE VIEW daily_usage AS
WITH
    assumeNotNull((
        SELECT if(count() = 0, 'UTC', JSONExtractString(argMax(settings, written), 'timezone')) FROM billing_rules
    )) AS billing_zone,
    to_ms - from_ms AS held_ms
SELECT
    addDays(toDate32('1970-01-01'), day_number) AS day,
    greatest(start_ms, toUnixTimestamp64Milli(toDateTime64(day, 3, billing_zone))) AS from_ms,
    least(until_ms, toUnixTimestamp64Milli(toDateTime64(addDays(day, 1), 3, billing_zone))) AS to_ms,
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, user, queue, labels,
    pool, model, instance_type, capacity_type, zone, gpus, estimated, outcome,
    held_ms / 3600000 AS hours,
    gpus * held_ms / 3600000 AS gpu_hours,
    cpus * held_ms / 3600000 AS cpu_hours,
    memory_bytes / 1073741824 * held_ms / 3600000 AS memory_gib_hours
FROM (SELECT * EXCEPT (hours, gpu_hours) FROM allocations WHERE until_ms > start_ms)
-- No zone is a whole day from UTC. The days that the allocation does not touch are dropped below.
ARRAY JOIN range(intDiv(start_ms, 86400000) - 1, intDiv(until_ms - 1, 86400000) + 2) AS day_number
WHERE from_ms < to_ms;

-- A day is cut again wherever a price or a team changes within it.
CREATE OR REPLACE VIEW daily_costs AS
WITH
    (
        SELECT arraySort((rule, place) -> place,
            groupArray((from_ms, to_ms, instance_type, model, pool, capacity_type, cluster, gpu_hour)),
            groupArray(precedence))
        FROM prices
    ) AS rules,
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
