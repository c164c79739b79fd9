"""Every choice of members, nodes and victims, the plans with the least important victims first."""

from itertools import combinations

from tests.judge.cluster import Plan, clash, obstacle
from tests.judge.rules import Reading


def plans(rules, reading=Reading.STRICT, among=None, guaranteed_by=()):
    """Legal plans whose victims are `among` the given pods, and that one of the given queues' guarantees covers.

    A branch is cut only for lack of room or for a protection, since no further victim can mend those.
    """
    jobs = sorted(dict.fromkeys(pod.job for pod in rules.running), key=rules.importance, reverse=True)
    choices = [_losses(rules, job, among) for job in jobs]
    choices = [each for each in choices if len(each) > 1]
    removable = [frozenset().union(*each) for each in choices]
    everyone = frozenset().union(*removable)
    spots = [Spot(rules, placement) for placement in _placements(rules, everyone)]

    def covered(gain, victims):
        return not guaranteed_by or any(
            rules.guarantee_covers(name, rules.claimant_held(name, victims, reading), gain)
            for name in guaranteed_by
        )

    def descend(depth, victims, gone, spots):
        if depth == len(choices):
            # Where the claimant goes matters only if that decides whether its own victims find room again.
            has_own = any(pod.job.queue == rules.claimant.queue for pod in victims)
            for spot in spots if has_own else {spot.key: spot for spot in spots}.values():
                if covered(spot.gain, victims) and not (
                    rules.ground_fault(spot.gain, Plan(spot.placement, victims), reading)
                    or rules.limit_fault(spot.gain, victims, reading)
                ):
                    yield Plan(spot.placement, victims)
            return
        for loss in choices[depth]:
            kept = removable[depth] - loss
            left = gone - kept
            possible = [spot for spot in spots if spot.fits(left)] if kept else spots
            if possible and not (loss and rules.budget_fault(victims | loss)):
                yield from descend(depth + 1, victims | loss, left, possible)

    return descend(0, frozenset(), everyone, [spot for spot in spots if covered(spot.gain, everyone)])


class Spot:
    """A placement, with the running pods that bar it and the room that it lacks."""

    def __init__(self, rules, placement):
        self.placement, self.gain = placement, rules.owed.amounts(placement)
        self.key = frozenset(self.gain.items())
        self.barred_by = {
            other
            for other in rules.running
            if any(clash(pod, node, other, other.node) for pod, node in placement.items())
        }
        self.room = []
        for node in set(placement.values()):
            new = [pod for pod, there in placement.items() if there is node]
            gpus, cpu = node.gpus - sum(pod.gpus for pod in new), node.cpu - sum(pod.cpu for pod in new)
            self.room.append((gpus, cpu, [pod for pod in rules.running if pod.node is node]))

    def fits(self, gone):
        for gpus, cpu, residents in self.room:
            for pod in residents:
                if pod not in gone:
                    gpus, cpu = gpus - pod.gpus, cpu - pod.cpu
            if gpus < 0 or cpu < 0:
                return False
        return self.barred_by <= gone


def _losses(rules, job, among):
    """The sets of pods that the job may lose, the empty one first."""
    pods = [pod for pod in job.running if among is None or pod in among]
    sets = (frozenset(each) for size in range(len(pods) + 1) for each in combinations(pods, size))
    return [each for each in sets if not each or not rules.victim_fault(each)]


def _placements(rules, gone):
    """Placements of a minimum once these pods have gone. Those that only swap equal pods count once."""
    staying = {pod: pod.node for pod in rules.running if pod not in gone}
    found = {}
    for members in rules.minimums(rules.claimant.pods):
        partial = [{}]
        for pod in members:
            grown = (
                {**placement, pod: node}
                for placement in partial
                for node in rules.cluster.nodes
                if not obstacle(pod, node, staying | placement)
            )
            partial = list({_key(placement): placement for placement in grown}.values())
        found |= {_key(placement): placement for placement in partial}
    return found.values()


def _key(placement):
    return tuple(
        sorted((n.name, p.gpus, p.cpu, p.role, p.app, p.avoids, p.host_port) for p, n in placement.items())
    )
