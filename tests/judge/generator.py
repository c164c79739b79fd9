"""Small, nearly full clusters, each from a seed."""

import random
from dataclasses import dataclass, replace

from tests.judge.cluster import LEADER, MODELS, Budget, Cluster, Job, Node, Pod, Queue, obstacle, suits

MOST_PODS = 12
APPS = ("web", "db", "train")


@dataclass
class Case:
    """The claimant is the cluster's only waiting job. The rivals arrive after its turn."""

    cluster: Cluster
    claimant: Job
    rivals: list


def generate(seed):
    dice = random.Random(seed)
    cluster = Cluster(_nodes(dice), _queues(dice), [])
    leaves = [queue for queue in cluster.queues if not cluster.children(queue.name)]
    needy = dice.choice(leaves)
    _entitle(dice, cluster, leaves, needy)
    _fill(dice, cluster, leaves, needy)
    for app in APPS:
        count = sum(pod.app == app for pod in cluster.running)
        while count and dice.random() < 0.2:
            cluster.budgets.append(Budget(app, dice.randint(1, count), dice.random() < 0.3))
    claimant = _claimant(dice, cluster, "claim", needy)
    if claimant.minimum == 1:
        # Each pod of such a job is a claimant of its own, and one claim is judged at a time.
        claimant.pods = claimant.pods[:1]
    cluster.jobs.append(claimant)
    rivals = [_claimant(dice, cluster, f"rival{n}", dice.choice(leaves)) for n in range(dice.randint(0, 2))]
    return Case(cluster, claimant, rivals)


def generate_fragmented(seed):
    """A cluster with GPUs free on most nodes, most of its pods movable, and claimants that want large gaps."""
    dice = random.Random(seed)
    nodes = [
        replace(node, gpus=dice.choice((4, 8, 8)), cpu=16, model=node.model or "H100")
        for node in _nodes(dice)
    ]
    cluster = Cluster(nodes, _queues(dice), [])
    leaves = [queue for queue in cluster.queues if not cluster.children(queue.name)]
    if dice.random() < 0.3:
        _entitle(dice, cluster, leaves, dice.choice(leaves))
    placed, load = {}, dice.uniform(0.3, 0.7) * cluster.capacity("gpus")
    for number in range(20):
        job = _job(dice, cluster, f"j{number}", dice.choice(leaves), dice.choice((0, 0, 1, 5)))
        trial, movable = dict(placed), dice.random() < 0.85
        for pod in job.pods:
            room = [node for node in nodes if not obstacle(pod, node, trial)]
            if not room:
                break
            trial[pod] = pod.node = min(room, key=lambda node: (node in trial.values(), dice.random()))
            pod.movable, pod.protected = movable, dice.random() < 0.05
        if len(trial) == len(placed) + len(job.pods) <= MOST_PODS and sum(pod.gpus for pod in trial) <= load:
            placed = trial
            cluster.jobs.append(job)
    for app in APPS:
        if (count := sum(pod.app == app for pod in placed)) and dice.random() < 0.2:
            cluster.budgets.append(Budget(app, dice.randint(1, count)))
    claimants = []
    for name in ("claim", "rival0", "rival1"):
        pod = replace(_pod(dice, cluster), gpus=dice.choice((4, 6, 8, 8)), movable=True)
        pods = [replace(pod, name=f"{name}-{index}") for index in range(dice.choice((1, 1, 1, 2)))]
        claimants.append(Job(name, dice.choice(leaves).name, pods, dice.choice((0, 3)), len(pods)))
    cluster.jobs.append(claimants[0])
    return Case(cluster, claimants[0], claimants[1:])


def _nodes(dice):
    models = MODELS[: dice.randint(1, 2)]
    nodes = [
        Node(
            f"n{n}",
            dice.choice((2, 4, 4, 4, 8)),
            dice.choice(models),
            dice.choice((8, 8, 16)),
            f"r{dice.randrange(2)}",
            n > 0 and dice.random() < 0.15,
        )
        for n in range(dice.randint(2, 5))
    ]
    if dice.random() < 0.1:
        nodes[-1] = replace(nodes[-1], gpus=0, model="")
    return nodes


def _queues(dice):
    parents = ["p", "q"][: dice.choice((0, 0, 1, 1, 2))]
    leaves = [Queue(name, dice.choice(["", *parents, *parents])) for name in "abcd"[: dice.randint(2, 4)]]
    queues = [Queue(name) for name in parents if any(leaf.parent == name for leaf in leaves)] + leaves
    for queue in queues:
        queue.weight = dice.choice((1, 1, 2, 3))
        queue.priority = dice.choice((0, 0, 0, 1, 2))
        queue.reclaimable = dice.random() > 0.07
        queue.names_part = dice.random() < 0.5
    return queues


def _entitle(dice, cluster, leaves, needy):
    """The guarantees can all be kept at once, and no capability is below one."""
    left = {key: cluster.capacity(key) for key in ("gpus", "cpu", *MODELS)}
    total = left["gpus"]
    for queue in sorted(cluster.queues, key=lambda queue: (queue is not needy, queue not in leaves)):
        below = sum(child.guarantee.get("gpus", 0) for child in cluster.children(queue.name))
        if left["gpus"] and dice.random() < (0.55 if queue is needy else 0.3):
            amount = dice.randint(1, min(8, left["gpus"]))
            left["gpus"] -= amount
            model = dice.choice(MODELS)
            if queue in leaves and left[model] and dice.random() < 0.4:
                queue.guarantee[model] = dice.randint(1, min(amount, left[model]))
                left[model] -= queue.guarantee[model]
            if not queue.guarantee or dice.random() < 0.5:
                queue.guarantee["gpus"] = below + amount
        if queue in leaves and dice.random() < 0.08:
            queue.guarantee["cpu"] = dice.randint(1, left["cpu"] // 4)
        if dice.random() < 0.15:
            queue.deserved["gpus"] = dice.randint(1, total)
    for queue in cluster.queues:
        if dice.random() < 0.2:
            key = dice.choice(("gpus", "gpus", cluster.nodes[0].model))
            family = (queue, *cluster.children(queue.name))
            floor = sum(n for each in family for name, n in each.guarantee.items() if name != "cpu")
            queue.capability[key] = max(floor, dice.randint(2, max(2, cluster.capacity(key))))


def _pod(dice, cluster):
    gpus = dice.choice((0, 1, 1, 2, 2, 2, 4, 4))
    app = dice.choice(("", *APPS))
    return Pod(
        "",
        gpus,
        dice.choice((0, 1, 1, 2, 4) if gpus else (2, 4, 6)),
        model=dice.choice(cluster.nodes).model if gpus and dice.random() < 0.2 else "",
        rack=dice.choice(cluster.nodes).rack if dice.random() < 0.08 else "",
        tolerates=dice.random() < 0.5,
        app=app,
        avoids=(dice.choice(("name", "name", "rack")), dice.choice(APPS)) if dice.random() < 0.15 else (),
        host_port=dice.choice((80, 80, 443)) if dice.random() < 0.15 else 0,
    )


def _job(dice, cluster, name, queue, priority):
    kind = dice.choice(("lone",) * 5 + ("rigid", "elastic", "unequal", "roles"))
    first = _pod(dice, cluster)
    size = 1 if kind == "lone" else dice.choice((2, 2, 3, 3, 4))
    if size > 2:
        first.gpus = min(first.gpus, 2)
    pods = [replace(first) for _ in range(size)]
    minimum = size if kind in ("lone", "rigid") else dice.randint(1, size - (kind == "elastic"))
    role_minimums = {}
    if kind == "unequal":
        pods = [_pod(dice, cluster) for _ in pods]
    if kind == "roles":
        head = dice.choice((LEADER, "helper"))
        pods = [replace(_pod(dice, cluster), role=head), *(replace(pod, role="worker") for pod in pods[1:])]
        if minimum > 1 and dice.random() < 0.6:
            role_minimums = {head: 1, "worker": dice.randint(1, minimum - 1)}
    for index, pod in enumerate(pods):
        pod.name = f"{name}-{index}"
    return Job(name, queue.name, pods, priority, minimum, role_minimums)


def _fill(dice, cluster, leaves, needy):
    weights = [1 if queue is needy else dice.choice((1, 3, 6)) for queue in leaves]
    placed = {}
    for attempt in range(40):
        if sum(pod.gpus for pod in placed) == cluster.capacity("gpus") or len(placed) == MOST_PODS:
            return
        queue = dice.choices(leaves, weights)[0]
        job = _job(dice, cluster, f"j{attempt}", queue, dice.choice((0, 0, 1, 2, 5)))
        trial = dict(placed)
        for pod in job.pods:
            nodes = [node for node in cluster.nodes if not obstacle(pod, node, trial)]
            if not nodes:
                break
            trial[pod] = pod.node = dice.choice(nodes)
            pod.protected, pod.ready = dice.random() < 0.06, dice.random() > 0.12
        # Pods without GPUs must not use up the count of pods while the GPUs are still idle.
        if len(trial) == len(placed) + len(job.pods) <= MOST_PODS and sum(not p.gpus for p in trial) <= 3:
            placed = trial
            cluster.jobs.append(job)


def _claimant(dice, cluster, name, queue):
    for _ in range(4):
        job = _job(dice, cluster, name, queue, dice.choice((0, 1, 3, 3, 9)))
        if all(any(suits(pod, node) for node in cluster.nodes) for pod in job.pods):
            break
    protected = dice.random() < 0.08
    for pod in job.pods:
        pod.protected = protected
    return job
