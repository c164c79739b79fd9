"""Shows a described cluster to the engine, reads its decisions, and plays the controllers."""

from streams.messages import controls
from tests.judge.cluster import MODELS, Plan
from tests.support import builders
from tests.support.constraints import HOST, apart, term
from tests.support.scenario import Scenario

PRODUCT = "nvidia.com/gpu.product"
PAUSES = (2, 70, 400)
"""Seconds of quiet that outlast, in turn, a paused search, a back-off and the gang timeout."""


class Driver:
    """Keeps the description in step with what the controllers do."""

    def __init__(self, cluster, **scheduling):
        self.cluster, self.lives = cluster, {}
        self.log = []
        running = [each for job in cluster.jobs if job.running for each in self._job(job, "07:00")]
        queues = [_queue(queue) for queue in cluster.queues]
        self.scenario = Scenario(
            list(map(_node, cluster.nodes)), running, self._budgets(), queues=queues, **scheduling
        )
        self.outcomes = []

    def claim(self, job):
        """Submit a job, and return what the engine means to do for it."""
        self.submit(job)
        if not self.outcomes[-1].bindings and not self.outcomes[-1].victims:
            self.outcomes.append(self.scenario.advance(PAUSES[0]))
        places = {}
        for outcome in self.outcomes:
            for status in outcome.of(controls.PodsStatus):
                places |= {each.pod: each.nominated_node for each in status.pods}
            places |= outcome.bindings
        victims = frozenset(self._pod(name) for outcome in self.outcomes for name in outcome.victims)
        return Plan({self._pod(name): self._node(node) for name, node in places.items() if node}, victims)

    def submit(self, *jobs):
        self.cluster.jobs += [job for job in jobs if job not in self.cluster.jobs]
        self.outcomes.append(self.scenario.apply(*(self._job(job) for job in jobs)))

    def settle(self, rounds):
        """Carry out decisions and let time pass. False if the engine still acts after so many rounds."""
        for _ in range(rounds):
            pauses = iter(PAUSES)
            while not any(outcome.bindings or outcome.victims for outcome in self.outcomes):
                pause = next(pauses, None)
                if pause is None or all(pod.node for pod in self.cluster.pods):
                    return True
                self.outcomes = [self.scenario.advance(pause)]
            self._carry_out()
        return False

    def _carry_out(self):
        decided, self.outcomes = self.outcomes, []
        bindings = {name: node for outcome in decided for name, node in outcome.bindings.items()}
        victims = sorted(name for outcome in decided for name in outcome.victims)
        self.log.append(f"bind {bindings}; evict {victims}")
        shown = []
        for name, node in bindings.items():
            pod = self._pod(name)
            pod.node, pod.ready = self._node(node), True
            shown.append(self._manifest(pod, self.scenario.now))
        pods = [self._pod(name) for name in victims]
        for pod in pods:
            if pod.node:
                deadline = self.scenario.now + 30_000
                shown.append(builders.terminating(self._manifest(pod, self.scenario.now), deadline))
            pod.node = None
        self.outcomes.append(self.scenario.apply(shown, self._budgets()))
        if victims:
            self.outcomes.append(self.scenario.delete(victims, time=self.scenario.now + 5_000))
            for pod in pods:
                self.lives[pod] = self.lives.get(pod, 0) + 1
            self.outcomes.append(self.scenario.apply([self._manifest(pod) for pod in pods]))

    def _pod(self, name):
        return next(pod for pod in self.cluster.pods if pod.name == name)

    def _node(self, name):
        return next(node for node in self.cluster.nodes if node.name == name)

    def _job(self, job, since=None):
        pods = [self._manifest(pod, since) for pod in job.pods]
        if len(pods) == 1:
            return pods
        roles = {"minTaskMember": job.role_minimums} if job.role_minimums else {}
        return [builders.pod_group(job.name, job.minimum, queue=job.queue, **roles), *pods]

    def _manifest(self, pod, since=None):
        annotations = {
            "scheduling.k8s.io/group-name": len(pod.job.pods) > 1 and pod.job.name,
            "volcano.sh/task-spec": pod.role,
            "volcano.sh/preemptable": pod.protected and "false",
            "slotstream/movable": pod.movable and "true",
            "slotstream/checkpoint-every": pod.movable and "1m",
        }
        spec = {
            "nodeSelector": _given({PRODUCT: pod.model and f"NVIDIA-{pod.model}", "rack": pod.rack}),
            "tolerations": pod.tolerates and [{"key": "special", "operator": "Exists"}],
            "affinity": pod.avoids and _anti_affinity(*pod.avoids),
        }
        made = builders.pod(
            pod.name,
            pod.gpus,
            cpu=pod.cpu,
            queue=pod.job.queue,
            uid=f"{pod.name}.{self.lives.get(pod, 0)}",
            labels=_given({"app": pod.app}),
            annotations=_given(annotations),
            priority=pod.job.priority,
            **_given(spec),
        )
        if pod.host_port:
            made["spec"]["containers"][0]["ports"] = [{"containerPort": 8000, "hostPort": pod.host_port}]
        if pod.node:
            made = builders.bound(made, pod.node.name, since)
            made["status"]["conditions"].append({"type": "Ready", "status": str(pod.ready)})
        return made

    def _budgets(self):
        made = []
        for index, budget in enumerate(self.cluster.budgets):
            healthy = self.cluster.healthy(budget)
            spec = {"selector": {"matchLabels": {"app": budget.app}}, "minAvailable": budget.desired}
            spec |= _given({"unhealthyPodEvictionPolicy": budget.always_allow and "AlwaysAllow"})
            status = {"currentHealthy": healthy, "desiredHealthy": budget.desired}
            status["disruptionsAllowed"] = max(0, healthy - budget.desired)
            kind = "PodDisruptionBudget"
            made.append(builders.manifest("policy/v1", kind, f"b{index}", "ml", spec=spec, status=status))
        return made


def _given(fields):
    return {key: value for key, value in fields.items() if value}


def _anti_affinity(key, app):
    return apart(term(HOST if key == "name" else key, {"app": app}))


def _node(node):
    labels = _given({PRODUCT: node.model and f"NVIDIA-{node.model}", "rack": node.rack})
    taints = [{"key": "special", "effect": "NoSchedule"}] if node.tainted else []
    return builders.node(node.name, node.gpus, cpu=node.cpu, labels=labels, taints=taints)


def _queue(queue):
    fields = dict(vars(queue))
    prefix = "gpus/" if fields.pop("names_part") else "gpus/NVIDIA-"
    for name in ("guarantee", "deserved", "capability"):
        fields[name] = {prefix + key if key in MODELS else key: n for key, n in fields[name].items()}
    return fields
