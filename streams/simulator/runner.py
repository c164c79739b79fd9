"""Runs a workload through the engine: by the clock, or one pod after another until the fleet is full."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from random import Random

from streams.errors import InvalidInputError
from streams.kube.shapes import CHECKPOINT_EVERY
from streams.kubetypes.pod import Pod
from streams.messages.events import Preempted
from streams.messages.records import Record
from streams.settings import Settings
from streams.settings.gpus import GpuSettings
from streams.simulator.fleets import Fleet
from streams.simulator.pods import NAMESPACE, PodMaker
from streams.simulator.policies import for_simulation, read_policy, without_eviction
from streams.simulator.virtual_cluster import VirtualCluster, VirtualPod
from streams.simulator.workload import NO_RULES, Job, Request
from streams.timestamps import DAY, SECOND, parse_time

# A trace that counts seconds from 0 starts here: a Monday, and the first of a month.
_UNDATED_START = parse_time("2024-01-01T00:00:00Z")
_EARLIEST_DATE = parse_time("2000-01-01T00:00:00Z")
_NEVER = 3650 * DAY
_MAX_OFFERS = 2_000_000
_STEPS_PER_CHECKPOINT = 5000

Advance = Callable[[float], None]
"""A progress callback, called with the number of jobs just submitted."""


@dataclass(slots=True)
class PodRun:
    """The life of one pod. An evicted pod's replacement has its own."""

    submitted: int
    node: str = ""
    devices: Sequence[int] = ()
    started: int | None = None
    ended: int | None = None
    lost: int = 0
    """The part of its time whose work an eviction undid."""

    @property
    def length(self) -> int:
        return 0 if self.started is None or self.ended is None else self.ended - self.started


@dataclass(slots=True)
class SimulatedJob:
    job: Job
    pod_runs: list[list[PodRun]]
    """For each of the job's requests."""
    evictions: int = 0
    gave_up: int | None = None
    """When it was withdrawn without having started."""

    @property
    def started(self) -> bool:
        return all(pod_runs[0].node for pod_runs in self.pod_runs)

    @property
    def settled(self) -> bool:
        """Whether it ran to its end or gave up, so that its wait is known."""
        return self.gave_up is not None or all(pod_runs[-1].node for pod_runs in self.pod_runs)

    def held(self) -> Iterator[tuple[Request, PodRun]]:
        """Yield its pods that got a node."""
        for request, pod_runs in zip(self.job.requests, self.pod_runs, strict=True):
            yield from ((request, pod_run) for pod_run in pod_runs if pod_run.node)


@dataclass(slots=True)
class Run:
    start: int
    jobs: list[SimulatedJob] = field(default_factory=list)
    never_fit: list[Job] = field(default_factory=list)
    withheld: list[Job] = field(default_factory=list)
    """They would have fitted, and were not submitted."""


def run_timed(
    jobs: Sequence[Job],
    fleet: Fleet,
    settings: Settings,
    advance: Advance,
    *,
    checkpoint_every: int = 0,
    eviction_delay: int = 0,
    withheld: Collection[tuple[Request, ...]] = (),
    ledger: list[Record] | None = None,
) -> Run:
    """Run each job from its arrival time for its duration. Jobs that lack either are left out.

    An evicted pod loses the work since its last checkpoint. With 0, it loses none. A `ledger` gets the records.
    """
    arrivals = [(job.submitted, job) for job in jobs if job.submitted is not None and job.durations]
    if not arrivals:
        raise InvalidInputError(
            "the trace has no arrival times and durations: name them with --column THEIRS=submitted"
            " and --column THEIRS=duration, or use --protocol packing"
        )
    first = min(time for time, _ in arrivals)
    run = Run(first if first >= _EARLIEST_DATE else _UNDATED_START + first)
    settings = for_simulation(settings, (job.queue for job in jobs))
    cluster, maker = _cluster(settings, run.start, eviction_delay), PodMaker(fleet, settings)
    for state in (state for node in fleet.nodes for state in node.states()):
        cluster.at(max(state.since, run.start), partial(cluster.put, state.manifest))
    too_large = never_fitting(jobs, fleet, settings.gpus)
    by_name: dict[str, SimulatedJob] = {}

    def submit(name: str, simulated: SimulatedJob) -> None:
        _submit(cluster, simulated, maker.make(simulated.job, name), checkpoint_every)
        advance(1)

    for number, (time, job) in enumerate(arrivals):
        submitted, name = time - first + run.start, f"job{number}"
        simulated = by_name[name] = SimulatedJob(job, [[PodRun(submitted)] for _ in job.requests])
        run.jobs.append(simulated)
        if too_large and job.requests in too_large:
            run.never_fit.append(job)
        elif withheld and job.requests in withheld:
            run.withheld.append(job)
        else:
            cluster.at(submitted, partial(submit, name, simulated))
    _run_to_end(cluster, by_name, ledger)
    return run


def _run_to_end(
    cluster: VirtualCluster, by_name: dict[str, SimulatedJob], ledger: list[Record] | None
) -> None:
    if ledger is not None:
        cluster.engine.samples_idle_gpus = cluster.engine.state.context.recorder.reports = True
        cluster.reports_containers = True
    for step, outputs in enumerate(cluster.run(prompt=False)):
        for event in outputs.events:
            if isinstance(event, Preempted):
                for name in {victim.pod.partition("-")[0] for victim in event.data.victims}:
                    by_name[name].evictions += 1
        due = not step % _STEPS_PER_CHECKPOINT
        if ledger is not None:
            ledger += (*outputs.records, *(cluster.engine.checkpoint().records if due else ()))
        elif due:
            cluster.engine.drop_changes()
    if ledger is not None:
        ledger += cluster.engine.checkpoint().records


def draw_offers(jobs: Sequence[Job], capacity: int, load: float, seed: int) -> list[Job]:
    """Shuffle the jobs, then drop or repeat some at random until they ask for `load` percent of the capacity."""
    random, offers, target = Random(seed), list(jobs), capacity * load / 100
    demand = sum(job.gpus for job in jobs)
    if not demand:
        raise InvalidInputError("the trace asks for no GPUs, so there is nothing to pack")
    if len(jobs) * target / demand > _MAX_OFFERS:
        raise InvalidInputError(f"that load would take more than {_MAX_OFFERS:,} pods: use fewer nodes")
    random.shuffle(offers)
    if demand > target:
        while demand > target and offers:
            demand -= offers.pop().gpus
        return offers
    while demand + min((job := random.choice(jobs)).gpus, 1) <= target:
        offers.append(job)
        demand += job.gpus
    return offers


def run_packing(offers: Sequence[Job], fleet: Fleet, settings: Settings, advance: Advance) -> Run:
    """Offer the jobs one by one. None ends, and one that does not fit is dropped."""
    settings = without_eviction(for_simulation(settings, (job.queue for job in offers)))
    run = Run(_UNDATED_START)
    cluster, maker = _healthy_cluster(fleet, settings), PodMaker(fleet, settings)
    for number, job in enumerate(offers):
        pods = _offer(cluster, maker.make(job, f"job{number}"))
        pod_runs = [
            [
                PodRun(run.start, pod.placement.node, pod.placement.devices)
                if pod.placement
                else PodRun(run.start)
            ]
            for pod in pods
        ]
        run.jobs.append(SimulatedJob(job, pod_runs))
        cluster.withdraw([pod for pod in pods if not pod.placement])
        advance(1)
    fitted = {each.job.requests for each in run.jobs if each.started}
    too_large = never_fitting([job for job in offers if job.requests not in fitted], fleet, settings.gpus)
    run.never_fit = [job for job in offers if job.requests in too_large]
    return run


class _TracedPod:
    def __init__(
        self,
        cluster: VirtualCluster,
        template: Pod,
        duration: int,
        pod_runs: list[PodRun],
        checkpoint_every: int,
    ) -> None:
        self._cluster = cluster
        self._pod_runs = pod_runs
        self._lost = 0
        self.pod = VirtualPod(template, duration, True, True, self._start, self._end, self._evict)
        self.pod.checkpoint_every = checkpoint_every
        if checkpoint_every < _NEVER:
            template.metadata.annotations[CHECKPOINT_EVERY] = f"{ceil(checkpoint_every / SECOND) or 1}s"

    def _start(self) -> None:
        pod_run, placement = self._pod_runs[-1], self.pod.placement
        assert placement
        pod_run.node, pod_run.devices, pod_run.started = placement.node, placement.devices, self._cluster.now

    def _end(self) -> None:
        self._pod_runs[-1].ended = self._cluster.now
        del self.pod  # The two refer to each other, and would wait for the garbage collector.

    def _evict(self) -> None:
        pod_run, delay = self._pod_runs[-1], self._cluster.eviction_delay
        pod_run.ended = self._cluster.now + delay
        pod_run.lost, self._lost = self.pod.lost - self._lost + delay, self.pod.lost
        self._pod_runs.append(PodRun(pod_run.ended))


def _submit(
    cluster: VirtualCluster, simulated: SimulatedJob, templates: Sequence[Pod], checkpoint_every: int
) -> None:
    job = simulated.job
    pods = [
        _TracedPod(cluster, template, duration, pod_runs, checkpoint_every).pod
        for template, duration, pod_runs in zip(templates, job.durations, simulated.pod_runs, strict=True)
    ]

    def give_up() -> None:
        if not any(pod.placement for pod in pods):
            simulated.gave_up = cluster.now
            cluster.withdraw(pods)

    cluster.submit(pods)
    if job.gives_up_after is not None:
        cluster.at(cluster.now + job.gives_up_after, give_up)


def _cluster(settings: Settings, start: int, eviction_delay: int = 0) -> VirtualCluster:
    cluster = VirtualCluster("simulation", settings, start, eviction_delay)
    context = cluster.engine.state.context
    assert context.scheduler
    context.scheduler.explains = context.recorder.reports = cluster.engine.samples_idle_gpus = False
    context.scheduler.retry_only_on_events()
    cluster.reports_containers = False
    cluster.put(NAMESPACE)
    return cluster


def _healthy_cluster(fleet: Fleet, settings: Settings) -> VirtualCluster:
    cluster = _cluster(settings, _UNDATED_START)
    for node in fleet.nodes:
        cluster.put(node.manifest())
    return cluster


def _offer(cluster: VirtualCluster, templates: Sequence[Pod]) -> list[VirtualPod]:
    pods = [VirtualPod(template, None) for template in templates]
    cluster.submit(pods)
    cluster.step(cluster.now)
    return pods


def never_fitting(jobs: Sequence[Job], fleet: Fleet, gpus: GpuSettings) -> set[tuple[Request, ...]]:
    """Find the requests that do not fit even the empty fleet, by offering each to it."""
    settings, unfit = read_policy("greedy", Settings(gpus=gpus)), set()
    distinct = dict.fromkeys(job.requests for job in jobs)
    # A job uses no more nodes than it has pods. Only a recorded pod's rules can name a node.
    has_rules = any(each.rules != NO_RULES for requests in distinct for each in requests)
    sample = fleet if has_rules else fleet.with_at_most(max(map(len, distinct), default=0))
    cluster, maker = _healthy_cluster(sample, settings), PodMaker(fleet, settings)
    for number, requests in enumerate(distinct):
        pods = _offer(cluster, maker.make(Job(0, requests), f"job{number}"))
        if not pods[0].placement:
            unfit.add(requests)
        cluster.withdraw(pods)
    return unfit
