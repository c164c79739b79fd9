-- For each name that has a twin, the first in the alphabet of all the names of its cluster. Each round passes
-- the least name that is known on to the twins.
CREATE VIEW IF NOT EXISTS ledger_families AS
SELECT cluster, family
FROM
(
    SELECT
        arrayDistinct(ones) AS names,
        arrayFold(
            (least_names, round) -> arrayMap(
                (name, own) -> arrayMin(arrayPushBack(arrayFilter(
                    (known, other) -> has(pairs, (name, other)), least_names, names), own)),
                names, least_names),
            range(length(names)), names) AS families
    FROM (SELECT groupArray(cluster) AS ones, groupArray((cluster, twin)) AS pairs FROM ledger_twins)
)
ARRAY JOIN names AS cluster, families AS family;

-- Of a node's copies the best counts, and each lesser one fills in the time before and after the better ones.
CREATE OR REPLACE VIEW node_capacity AS
SELECT * FROM all_node_capacity WHERE cluster NOT IN (SELECT cluster FROM ledger_twins)
UNION ALL
SELECT * EXCEPT (piece_start, piece_until, piece_end) REPLACE (
    piece_start AS start_ms, piece_end AS end_ms, piece_until AS until_ms,
    fromUnixTimestamp64Milli(piece_start, 'UTC') AS start_at,
    fromUnixTimestamp64Milli(piece_end, 'UTC') AS end_at,
    fromUnixTimestamp64Milli(piece_until, 'UTC') AS until_at,
    gpus * (piece_until - piece_start) / 3600000 AS gpu_hours)
FROM
(
    WITH arrayJoin(if(covered_from IS NULL, [(start_ms, until_ms)], arrayFilter(each -> each.1 < each.2, [
        (start_ms, least(until_ms, assumeNotNull(covered_from))),
        (greatest(start_ms, assumeNotNull(covered_until)), until_ms)]))) AS piece
    SELECT
        states.*, piece.1 AS piece_start, piece.2 AS piece_until,
        -- The copy that reaches furthest has the node's present state, so that no instant has two.
        if(piece_until = until_ms AND end_ms IS NULL AND reaches_furthest, NULL, piece_until) AS piece_end
    FROM all_node_capacity AS states
    JOIN
    (
        SELECT
            cluster AS owner, node AS name,
            minOrNull(first_ms) OVER better AS covered_from, maxOrNull(known_ms) OVER better AS covered_until,
            known_ms = max(known_ms) OVER (PARTITION BY family, node) AS reaches_furthest
        FROM
        (
            SELECT toString(cluster) AS cluster, node, min(start_ms) AS first_ms, max(until_ms) AS known_ms
            FROM all_node_capacity GROUP BY cluster, node
        ) AS copies
        JOIN ledger_families USING (cluster)
        JOIN ledger_twin_order USING (cluster)
        WINDOW better AS (
            PARTITION BY family, node ORDER BY live DESC, known_ms DESC, first_stored, cluster
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) AS spans ON cluster = owner AND node = name
    WHERE (SELECT count() FROM ledger_twins) > 0
);

DROP VIEW IF EXISTS ledger_node_copies;

-- The unallocated GPUs between `since` and `before`, by cause. The empty `name` stands for all clusters, with twins
-- counted once. Amounts are added up as whole billionths of a GPU, so that no rounding error builds up.
CREATE OR REPLACE VIEW ledger_unallocated AS
WITH
    -- A pod may count under one name of its cluster, and its node under another.
    (SELECT mapFromArrays(groupArray(cluster), groupArray(family)) FROM ledger_families) AS families,
    (own_name -> if(families[own_name] = '', own_name, families[own_name])) AS family_of,
    nodes AS (
        SELECT node, (toString(cluster), toString(pool), toString(model), toString(instance_type),
                toString(capacity_type)) AS place,
            gpus, usable_gpus, multiIf(NOT ready, 1, NOT schedulable, 2, 3) AS fault,
            greatest(start_ms, {since:Int64}) AS node_start, least(until_ms, {before:Int64}) AS node_until
        FROM (
            SELECT * FROM node_capacity WHERE {name:String} = ''
            UNION ALL SELECT * FROM all_node_capacity WHERE cluster = {name:String})
        WHERE gpus > 0 AND node_until > node_start
    ),
    node_changes AS (
        SELECT family_of(toString(cluster)) AS owner, toString(node) AS node, change.1 AS instant, change.2 AS added
        FROM (
            SELECT cluster, node, start_ms, until_ms, gpus FROM allocations WHERE {name:String} = ''
            UNION ALL SELECT cluster, node, start_ms, until_ms, gpus FROM all_allocations WHERE cluster = {name:String})
        ARRAY JOIN [(start_ms, gpus), (until_ms, -gpus)] AS change
        WHERE gpus > 0 AND start_ms < {before:Int64} AND until_ms > {since:Int64}
        UNION ALL
        SELECT family_of(place.1), node, arrayJoin([node_start, node_until]), 0 FROM nodes
    ),
    node_steps AS (
        SELECT owner, node, instant, round(sum(added) OVER (by_node ROWS UNBOUNDED PRECEDING), 10) AS load,
            leadInFrame(instant) OVER (by_node ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS next
        FROM node_changes
        WINDOW by_node AS (PARTITION BY owner, node ORDER BY instant)
    ),
    samples AS (
        SELECT toString(cluster) AS owner, time, shares FROM ledger_idle_causes FINAL
        WHERE time < {before:Int64} AND ({name:String} = '' OR cluster = {name:String})
            AND (time >= {since:Int64} OR (cluster, time) IN (
                SELECT cluster, max(time) FROM ledger_idle_causes WHERE time < {since:Int64} GROUP BY cluster))
    ),
    changes AS (
        SELECT place, change.1 AS instant, change.2 * idle_parts AS idle_added,
            change.2 * unavailable_parts * (fault = 1) AS not_ready_added,
            change.2 * unavailable_parts * (fault = 2) AS cordoned_added,
            change.2 * unavailable_parts * (fault = 3) AS unhealthy_added, 0 AS gaps_added
        FROM (
            SELECT place, fault, instant AS step_start, next AS step_end,
                toInt64(round(greatest(usable_gpus - load, 0) * 1e9)) AS idle_parts,
                toInt64(round(greatest(gpus - greatest(usable_gpus, load), 0) * 1e9)) AS unavailable_parts
            FROM node_steps ASOF JOIN (SELECT *, family_of(place.1) AS owner FROM nodes) AS states
                ON node_steps.owner = states.owner AND node_steps.node = states.node AND instant >= node_start
            WHERE instant < node_until AND next > instant)
        ARRAY JOIN [(step_start, 1), (step_end, -1)] AS change
        UNION ALL
        SELECT place, moment, 0, 0, 0, 0, step
        FROM (
            SELECT owner, time AS moment, 0 AS step FROM samples
            UNION ALL
            SELECT cluster, edge.1, edge.2 FROM gaps ARRAY JOIN [(start_ms, 1), (end_ms, -1)] AS edge
            WHERE start_ms < {before:Int64} AND end_ms > {since:Int64}) AS moments
        JOIN (SELECT DISTINCT place, place.1 AS owner FROM nodes) AS places USING (owner)
    ),
    steps AS (
        SELECT place, place.1 AS owner, instant,
            leadInFrame(instant) OVER (by_place ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) AS next,
            sum(idle_added) OVER so_far AS idle, sum(not_ready_added) OVER so_far AS not_ready,
            sum(cordoned_added) OVER so_far AS cordoned, sum(unhealthy_added) OVER so_far AS unhealthy,
            sum(gaps_added) OVER so_far AS in_gap
        FROM changes
        WINDOW by_place AS (PARTITION BY place ORDER BY instant),
            so_far AS (PARTITION BY place ORDER BY instant ROWS UNBOUNDED PRECEDING)
    ),
    divided AS (
        SELECT place, instant, next,
            arrayFilter(each -> in_gap <= 0
                AND (each.1, each.2, each.3, each.4) = (place.2, place.3, place.4, place.5), shares) AS own,
            arrayMap((total, most) -> least(total, most),
                arrayCumSum(arrayMap(each -> toInt64(round(each.9 * 1e9)), own)),
                arrayWithConstant(length(own), idle)) AS given,
            arrayConcat(
                arrayMap((each, total, earlier) -> (each.5, each.6, each.7, each.8, total - earlier),
                    own, given, arrayPopBack(arrayPushFront(given, 0))),
                [
                    (if(in_gap > 0 OR time = 0, 'other', 'no-demand'),
                        multiIf(in_gap > 0, 'NotWatched', time = 0, 'NotRecorded', ''), '', false, idle - given[-1]),
                    ('unavailable', 'NotReady', '', false, not_ready),
                    ('unavailable', 'Cordoned', '', false, cordoned),
                    ('unavailable', 'Unhealthy', '', false, unhealthy)
                ]) AS parts
        FROM steps ASOF LEFT JOIN samples ON steps.owner = samples.owner AND instant >= time
        WHERE next > instant
    )
SELECT
    place.1 AS cluster, place.2 AS pool, place.3 AS model, place.4 AS instance_type, place.5 AS capacity_type,
    part.1 AS cause, part.2 AS reason, part.3 AS queue, toBool(part.4) AS winnable, part.5 / 1e9 AS gpus,
    instant AS start_ms, next AS until_ms
-- With ARRAY JOIN here, ClickHouse would confuse it with one in the query that reads this view.
FROM (SELECT place, instant, next, arrayJoin(arrayFilter(each -> each.5 > 0, parts)) AS part FROM divided);
