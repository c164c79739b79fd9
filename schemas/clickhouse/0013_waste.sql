-- Why a cluster's free GPUs were idle, from `time` until its next row. The amounts are upper bounds: how many GPUs
-- were idle is always taken from the nodes and the allocations.
CREATE TABLE IF NOT EXISTS ledger_idle_causes
(
    cluster LowCardinality(String),
    time Int64 CODEC(Delta, ZSTD),
    decides Bool,
    shares Array(Tuple(pool String, model String, instanceType String, capacityType String,
        cause String, reason String, queue String, winnable Bool, gpus Float64)) CODEC(ZSTD),
    waits Map(String, LowCardinality(String)) CODEC(ZSTD),
    complete Bool
)
ENGINE = ReplacingMergeTree
ORDER BY (cluster, time);

-- The unallocated GPUs between `since` and `before`, by cause. The empty `name` stands for all clusters, with twins
-- counted once. Amounts are added up as whole billionths of a GPU, so that no rounding error builds up.
CREATE VIEW IF NOT EXISTS ledger_unallocated AS
WITH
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
        SELECT toString(cluster) AS owner, toString(node) AS node, change.1 AS instant, change.2 AS added
        FROM (
            SELECT cluster, node, start_ms, until_ms, gpus FROM allocations WHERE {name:String} = ''
            UNION ALL SELECT cluster, node, start_ms, until_ms, gpus FROM all_allocations WHERE cluster = {name:String})
        ARRAY JOIN [(start_ms, gpus), (until_ms, -gpus)] AS change
        WHERE gpus > 0 AND start_ms < {before:Int64} AND until_ms > {since:Int64}
        UNION ALL
        SELECT place.1, node, arrayJoin([node_start, node_until]), 0 FROM nodes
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
            FROM node_steps ASOF JOIN (SELECT *, place.1 AS owner FROM nodes) AS states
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

-- The stretches of allocations in which their GPUs were idle, and the rest of those that ended by eviction.
CREATE VIEW IF NOT EXISTS ledger_wasted_allocations AS
WITH arraySort(idle_spans) AS spans
SELECT
    toString(cluster) AS cluster, toString(pool) AS pool, toString(model) AS model,
    toString(instance_type) AS instance_type, toString(capacity_type) AS capacity_type,
    part.1 AS cause, '' AS reason, toString(queue) AS queue, false AS winnable, gpus,
    part.2 AS start_ms, part.3 AS until_ms
FROM
(
    SELECT cluster, uid, segment, pool, model, instance_type, capacity_type, queue, gpus, outcome,
        start_ms AS held_from, until_ms AS held_until
    FROM allocations WHERE gpus > 0
) AS held
LEFT JOIN
(
    SELECT cluster, uid, segment, groupArray((start_ms, until_ms)) AS idle_spans FROM gpu_activity
    WHERE utilization < 0.05 AND until_ms > start_ms GROUP BY cluster, uid, segment
) AS idle USING (cluster, uid, segment)
ARRAY JOIN arrayConcat(
    arrayMap(span -> ('held-idle', span.1, span.2), spans),
    arrayFilter(each -> outcome = 'preempted' AND each.3 > each.2,
        arrayMap((first, last) -> ('lost-to-eviction', first, last),
            arrayPushFront(spans.2, held_from), arrayPushBack(spans.1, held_until)))) AS part;

-- Days are those of the billing zone, and a day is cut again wherever a price changes within it.
CREATE VIEW IF NOT EXISTS waste AS
WITH
    (
        SELECT arraySort((rule, place) -> place,
            groupArray((from_ms, to_ms, instance_type, model, pool, capacity_type, cluster, gpu_hour)),
            groupArray(precedence))
        FROM prices
    ) AS rules,
    (SELECT argMax(changes, written) FROM billing_rules) AS cuts,
    arrayFilter(cut -> cut > day_from AND cut < day_to, cuts) AS inner_cuts
SELECT
    day, piece_from AS from_ms, piece_to AS to_ms,
    cluster, pool, model, instance_type, capacity_type, cause, reason, queue, winnable, gpus,
    gpus * (piece_to - piece_from) / 3600000 AS gpu_hours,
    arrayFirst(
        rule -> rule.8 IS NOT NULL AND piece_from >= rule.1 AND piece_from < rule.2
            AND (rule.3 = '' OR rule.3 = instance_type) AND (rule.4 = '' OR rule.4 = model)
            AND (rule.5 = '' OR rule.5 = pool) AND (rule.6 = '' OR rule.6 = capacity_type)
            AND (rule.7 = '' OR rule.7 = cluster),
        rules).8 AS price,
    price * gpu_hours AS cost,
    ifNull((SELECT argMax(currency, written) FROM billing_rules), '') AS currency
FROM
(
    WITH assumeNotNull((
        SELECT if(count() = 0, 'UTC', JSONExtractString(argMax(settings, written), 'timezone')) FROM billing_rules
    )) AS billing_zone
    SELECT *,
        addDays(toDate32('1970-01-01'), day_number) AS day,
        greatest(start_ms, toUnixTimestamp64Milli(toDateTime64(day, 3, billing_zone))) AS day_from,
        least(until_ms, toUnixTimestamp64Milli(toDateTime64(addDays(day, 1), 3, billing_zone))) AS day_to
    FROM (
        SELECT * FROM ledger_unallocated(name = '', since = 0, before = 9000000000000)
        UNION ALL SELECT * FROM ledger_wasted_allocations)
    ARRAY JOIN range(intDiv(start_ms, 86400000) - 1, intDiv(until_ms - 1, 86400000) + 2) AS day_number
    WHERE day_from < day_to
) AS days
ARRAY JOIN arrayPushFront(inner_cuts, day_from) AS piece_from, arrayPushBack(inner_cuts, day_to) AS piece_to;

-- What shadow mode decided for each pod, beside what happened. A pod has one row for its start, and one more if it
-- would have been evicted. Only the first decision counts: a worker that restarts makes it again. Twins' rows are here twice.
CREATE VIEW IF NOT EXISTS ledger_shadow_verdicts AS
WITH
    shadowed AS (SELECT * FROM all_scheduling_events WHERE mode = 'shadow' AND job_uid != ''),
    runs AS (
        SELECT toString(cluster) AS cluster, job_uid, namespace, job, toString(user) AS job_user, toString(queue) AS queue,
            pods AS job_pods, gpus AS job_gpus, pods <= min_members AS starts_whole, started_ms, finished_ms
        FROM all_jobs WHERE (cluster, job_uid) IN (SELECT cluster, job_uid FROM shadowed)
    ),
    pods AS (
        SELECT toString(cluster) AS cluster, uid, any(job_uid) AS run, any(toString(user)) AS user,
            min(created_ms) AS created, min(start_ms) AS bound_ms, max(until_ms) AS left_ms,
            any(toString(node)) AS node, argMin(gpus, segment) AS pod_gpus,
            groupArray((start_ms, until_ms, gpus)) AS held,
            argMin((toString(pool), toString(model), toString(instance_type), toString(capacity_type)), segment) AS place,
            any(JSONExtractString(gpu_details, 'dialect')) AS dialect
        FROM all_allocations WHERE (cluster, job_uid) IN (SELECT cluster, job_uid FROM shadowed)
        GROUP BY cluster, uid
    ),
    placements AS (
        SELECT toString(cluster) AS cluster, JSONExtractString(placement, 'uid') AS uid, any(job_uid) AS placed_run,
            min(time_ms) AS placed_ms, argMin(JSONExtractString(placement, 'node'), time_ms) AS chosen,
            max(JSONExtractString(placement, 'unbindable')) AS unbindable
        FROM shadowed ARRAY JOIN JSONExtractArrayRaw(data, 'placements') AS placement
        WHERE type = 'slotstream.job.placed' GROUP BY cluster, uid
    ),
    evictions AS (
        SELECT toString(cluster) AS cluster, JSONExtractString(victim, 'uid') AS uid, min(time_ms) AS evicted_ms,
            argMin(JSONExtractString(data, 'reason'), time_ms) AS why
        FROM shadowed ARRAY JOIN JSONExtractArrayRaw(data, 'victims') AS victim
        WHERE type = 'slotstream.job.preempted' GROUP BY cluster, uid
    ),
    -- A job for which victims were chosen is never placed, since they do not leave.
    cleared AS (
        SELECT cluster, run, min(time_ms) AS cleared_ms, argMin(victim_node, time_ms) AS cleared_node
        FROM (
            SELECT toString(cluster) AS cluster, job_uid AS run, subject, time_ms FROM shadowed
            WHERE type = 'slotstream.job.waiting' AND JSONExtractString(data, 'reason') = 'WaitingForRelease') AS waits
        JOIN (
            SELECT toString(cluster) AS cluster, JSONExtractString(data, 'for') AS beneficiary, time_ms AS chosen_ms,
                JSONExtractString(data, 'victims', 1, 'node') AS victim_node
            FROM shadowed WHERE type = 'slotstream.job.preempted') AS victims
            ON waits.cluster = victims.cluster AND subject = beneficiary AND time_ms = chosen_ms
        -- The events do not tell for which pods of any other job the room was made.
        WHERE (cluster, run) IN (SELECT cluster, job_uid FROM runs WHERE starts_whole)
        GROUP BY cluster, run
    ),
    steps AS (
        SELECT toString(cluster) AS cluster, job_uid AS run, time_ms AS step_ms,
            argMax(if(type = 'slotstream.job.waiting' AND mode = 'shadow', JSONExtractString(data, 'reason'), ''),
                position) AS waited_for
        FROM all_scheduling_events
        WHERE type IN ('slotstream.job.waiting', 'slotstream.job.placed')
            AND (cluster, job_uid) IN (SELECT cluster, job_uid FROM shadowed)
        GROUP BY cluster, run, step_ms
    ),
    spans AS (
        SELECT toString(cluster) AS cluster, min(time_ms) AS first_ms, max(time_ms) AS last_ms, any(marked) AS mark
        FROM shadowed LEFT JOIN (SELECT cluster, mark_ms AS marked FROM clusters) AS marks USING (cluster)
        GROUP BY cluster
    ),
    -- When shadow mode gave way to another, as far as the events tell.
    endings AS (
        SELECT toString(cluster) AS cluster, min(time_ms) AS ended_ms
        FROM all_scheduling_events JOIN spans USING (cluster) WHERE mode != 'shadow' AND time_ms > last_ms
        GROUP BY cluster
    ),
    releases AS (
        SELECT toString(cluster) AS cluster, arrayJoin([concat('node/', node), concat('queue/', queue)]) AS scope,
            assumeNotNull(end_ms) AS released_ms
        FROM all_allocations WHERE NOT open AND cluster IN (SELECT cluster FROM spans)
        UNION ALL SELECT toString(cluster), concat('node/', node), time FROM ledger_nodes
    ),
    bound AS (
        SELECT *,
            -- Kubernetes stamps whole seconds, and the watch trails it. A job that starts whole cannot wait after its start.
            bound_ms + if(starts_whole, 2000, -1) AS known_ms, bound_ms + 1000 AS stamped_ms
        FROM pods JOIN (SELECT *, job_uid AS run FROM runs) AS jobs USING (cluster, run)
    ),
    waited AS (
        SELECT *, if(waited_for = 'QueueLimit', concat('queue/', queue), concat('node/', node)) AS scope
        FROM (SELECT bound.*, step_ms, waited_for FROM bound ASOF LEFT JOIN steps
            ON bound.cluster = steps.cluster AND bound.run = steps.run AND known_ms >= step_ms)
    ),
    released AS (
        SELECT waited.*, released_ms FROM waited ASOF LEFT JOIN releases
            ON waited.cluster = releases.cluster AND waited.scope = releases.scope AND stamped_ms >= released_ms
    ),
    given AS (
        SELECT released.*, given_ms FROM released
        ASOF LEFT JOIN (SELECT cluster, concat('node/', chosen) AS scope, placed_ms AS given_ms FROM placements) AS others
            ON released.cluster = others.cluster AND released.scope = others.scope AND stamped_ms >= given_ms
    ),
    verdicts AS (
        SELECT cluster, namespace, user, job, run AS job_uid, uid, place, dialect,
            if(placed_ms > 0, placed_ms, if(cleared_ms >= created, cleared_ms, 0)) AS ours_ms,
            -- The wait must be this pod's. And if its room came free only as it was bound, we may not have seen that room.
            ours_ms = 0 AND waited_for != '' AND (step_ms >= created OR bound_ms - created >= 60000)
                AND NOT (waited_for IN ('NotEnoughResources', 'QueueLimit', 'NoMatchingNodes', 'TooLarge')
                    AND released_ms > step_ms AND released_ms > bound_ms - 5000 AND given_ms < released_ms) AS kept_back,
            multiIf(
                unbindable != '' OR kept_back AND waited_for IN ('Unsupported', 'NoMatchingNodes', 'TooLarge',
                    'KindUnavailable'), 'unbindable',
                ours_ms > 0 AND bound_ms - ours_ms >= 60000, 'sooner',
                ours_ms > 0, 'same',
                -- No scheduler binds a pod before these have ended.
                kept_back AND waited_for NOT IN ('SchedulingGated', 'VolumeNotReady', 'ResourceClaimNotReady',
                    'WaitingForRelease'), 'held',
                'undecided') AS verdict,
            multiIf(unbindable != '', unbindable, verdict IN ('held', 'unbindable'), waited_for, '') AS reason,
            if(verdict = 'sooner', ours_ms, bound_ms) AS time_ms,
            arraySum(each -> (each.2 - each.1) * each.3, held) AS held_gpu_ms,
            if(verdict = 'sooner', pod_gpus * (bound_ms - ours_ms), held_gpu_ms) AS gpu_ms
        FROM given
        LEFT JOIN placements USING (cluster, uid)
        LEFT JOIN cleared USING (cluster, run)
        LEFT JOIN spans USING (cluster)
        LEFT JOIN endings USING (cluster)
        WHERE ours_ms > 0 OR bound_ms > first_ms - 2000 AND (ended_ms = 0 OR bound_ms <= ended_ms)
    )
SELECT cluster, namespace, user, job, job_uid, uid, place, dialect, verdict, reason, time_ms, gpu_ms, held_gpu_ms
FROM verdicts
UNION ALL
SELECT cluster, namespace, user, job, run, uid, place, '', 'evicted', why, evicted_ms,
    arraySum(arrayMap((each, at) -> greatest(least(each.2, at) - each.1, 0) * each.3,
        held, arrayWithConstant(length(held), evicted_ms))), 0
FROM evictions JOIN bound USING (cluster, uid)
UNION ALL
-- Jobs that we placed or made room for, and that have never started. They are priced by the nodes that we chose.
SELECT cluster, namespace, job_user, job, job_uid, uid, place, '',
    if(unbindable != '', 'unbindable', 'sooner'), unbindable, placed_ms,
    if(unbindable != '', 0,
        job_gpus / greatest(job_pods, count() OVER (PARTITION BY cluster, job_uid)) * (waited_until - placed_ms)), 0
FROM
(
    SELECT *, least(ifNull(finished_ms, mark), if(ended_ms > 0, ended_ms, mark)) AS waited_until
    FROM (
        SELECT * FROM (
            SELECT cluster, placed_run AS job_uid, uid, placed_ms, chosen, unbindable FROM placements
            UNION ALL
            SELECT cluster, run, toString(arrayJoin(range(toUInt64(job_pods)))), cleared_ms, cleared_node, ''
            FROM cleared JOIN (SELECT cluster, job_uid AS run, job_pods FROM runs) AS sizes USING (cluster, run)
            WHERE (cluster, run) NOT IN (SELECT cluster, placed_run FROM placements))
        WHERE (cluster, job_uid) NOT IN (SELECT cluster, run FROM pods)) AS unstarted
    JOIN runs USING (cluster, job_uid)
    LEFT JOIN spans USING (cluster)
    LEFT JOIN endings USING (cluster)
    LEFT JOIN (
        SELECT toString(cluster) AS cluster, node AS chosen,
            argMax((toString(pool), toString(model), toString(instanceType), toString(capacityType)), time) AS place
        FROM ledger_nodes GROUP BY cluster, chosen) AS nodes USING (cluster, chosen)
)
WHERE unbindable != '' OR waited_until - placed_ms >= 60000;
