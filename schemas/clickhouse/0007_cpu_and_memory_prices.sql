ALTER TABLE billing_rules ADD COLUMN IF NOT EXISTS other_prices Array(Tuple(from_ms Int64, to_ms Int64,
    instance_type String, model String, pool String, capacity_type String, cluster String, resource String,
    price Float64));

-- A row prices one resource. GPUs' rows are ranked here, because 0.1.0 stored a model's price before a pool's.
CREATE OR REPLACE VIEW prices AS
SELECT
    precedence, rule.3 AS instance_type, rule.4 AS model, rule.5 AS pool, rule.6 AS capacity_type, rule.7 AS cluster,
    if(rule.8 = 'gpu', rule.9, NULL) AS gpu_hour, currency, rule.1 AS from_ms, rule.2 AS to_ms,
    fromUnixTimestamp64Milli(from_ms, 'UTC') AS from_at, fromUnixTimestamp64Milli(to_ms, 'UTC') AS to_at,
    if(rule.8 = 'cpu', rule.9, NULL) AS cpu_hour, if(rule.8 = 'memory', rule.9, NULL) AS memory_gib_hour
FROM
(
    SELECT currency, arrayConcat(
        arrayMap(each -> (each.1, each.2, each.3, each.4, each.5, each.6, each.7, 'gpu', each.8),
            arraySort((each, place) -> (each.pool = '', place), prices, arrayEnumerate(prices))),
        arrayMap(each -> (each.1, each.2, each.3, each.4, each.5, each.6, each.7, each.8, each.9), other_prices)
    ) AS ranked
    FROM billing_rules ORDER BY written DESC LIMIT 1
)
ARRAY JOIN ranked AS rule, arrayEnumerate(ranked) AS precedence;

-- A day is cut again wherever a price or a team changes within it.
CREATE OR REPLACE VIEW daily_costs AS
WITH
    (
        SELECT arraySort((rule, place) -> place,
            groupArray((from_ms, to_ms, instance_type, model, pool, capacity_type, cluster,
                gpu_hour, cpu_hour, memory_gib_hour)),
            groupArray(precedence))
        FROM prices
    ) AS rules,
    (SELECT argMax(changes, written) FROM billing_rules) AS cuts,
    (piece_to - piece_from) / (day_to - day_from) AS share,
    arrayFilter(
        rule -> piece_from >= rule.1 AND piece_from < rule.2
            AND (rule.3 = '' OR rule.3 = instance_type) AND (rule.4 = '' OR rule.4 = model)
            AND (rule.5 = '' OR rule.5 = pool) AND (rule.6 = '' OR rule.6 = capacity_type)
            AND (rule.7 = '' OR rule.7 = cluster),
        rules) AS matching
SELECT
    day, piece_from AS from_ms, piece_to AS to_ms,
    cluster, uid, segment, namespace, pod, node, job, job_uid, workload, workload_kind, user, queue, labels,
    pool, model, instance_type, capacity_type, zone, gpus, estimated, outcome,
    day_hours * share AS hours, day_gpu_hours * share AS gpu_hours, day_cpu_hours * share AS cpu_hours,
    day_memory_gib_hours * share AS memory_gib_hours,
    multiIf(piece_from < namespace_to, namespace_team, piece_from < user_to, user_team, '') AS team,
    arrayFirst(each -> each IS NOT NULL, matching.8) AS price,
    if(coalesce(gpu_cost, cpu_cost, memory_cost) IS NULL, NULL,
        ifNull(gpu_cost, 0) + ifNull(cpu_cost, 0) + ifNull(memory_cost, 0)) AS cost,
    if(price IS NULL, gpu_hours, 0) AS unpriced_gpu_hours,
    ifNull((SELECT argMax(currency, written) FROM billing_rules), '') AS currency,
    arrayFirst(each -> each IS NOT NULL, matching.9) AS cpu_price,
    arrayFirst(each -> each IS NOT NULL, matching.10) AS memory_price,
    price * gpu_hours AS gpu_cost,
    cpu_price * nullIf(cpu_hours, 0) AS cpu_cost,
    memory_price * nullIf(memory_gib_hours, 0) AS memory_cost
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
