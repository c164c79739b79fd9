"""What really happened to ResourceClaims, and whether a device was leaked or given away twice."""

from dataclasses import dataclass, field

PATH = "/apis/resource.k8s.io/v1/resourceclaims"


@dataclass
class Claims:
    live: dict[str, tuple[str, set, set]] = field(default_factory=dict)
    """Of each allocated claim, by UID: its name, its devices as (pool, name), and the UIDs of its holders."""
    given: dict[str, set] = field(default_factory=dict)
    """The devices that were last reserved for each pod, by UID."""
    doubled: list[str] = field(default_factory=list)
    allocations: int = 0

    def note(self, change, claim):
        uid, name, status = claim["metadata"]["uid"], claim["metadata"]["name"], claim.get("status", {})
        known = self.live.pop(uid, None)
        if change == "DELETED" or "allocation" not in status:
            return
        devices = {(each["pool"], each["device"]) for each in status["allocation"]["devices"]["results"]}
        if not known:
            self.allocations += 1
            self.doubled += [
                f"doubled: {name} and {other} both have {sorted(devices & theirs)}"
                for other, theirs, _ in self.live.values()
                if devices & theirs
            ]
        holders = {each["uid"] for each in status.get("reservedFor", ())}
        self.live[uid] = (name, devices, holders)
        self.given |= dict.fromkeys(holders, devices)

    def leaked(self, lives):
        """Meaningful once no pod waits and kube-controller-manager has caught up."""
        return [
            f"leaked: {name} keeps {sorted(devices)} for no running pod"
            for name, devices, holders in self.live.values()
            if not any(uid in lives and lives[uid].holds for uid in holders)
        ]

    def unserved(self, lives, dra_nodes):
        """A node's pool has the node's name."""
        for uid, life in lives.items():
            pools = [pool for pool, _ in self.given.get(uid, ())]
            if (life.node in dra_nodes or (life.node and life.claims)) and pools != [life.node] * life.gpus:
                yield f"without its devices: {life} was given {sorted(self.given.get(uid, ()))}"
