import random

import pytest

from streams.agents.assignment import Holdings, assign


def owned(shares):
    return {name: sorted(share.owned) for name, share in shares.items()}


def test_a_worker_that_joins_gets_idle_partitions_and_stands_by_for_the_others():
    shares = assign({"a": Holdings(1, [0, 1, 2, 3], [0, 1]), "b": Holdings(built=[])}, 4)
    assert owned(shares) == {"a": [0, 1], "b": [2, 3]}
    assert (shares["a"].followed, shares["b"].followed) == ([2, 3], [0, 1])


def test_clusters_spread_out_only_to_a_standby_that_has_their_engines():
    assert owned(assign({"a": Holdings(1, [0, 1], [0, 1]), "b": Holdings(1, [], [0, 1])}, 2)) == {
        "a": [1],
        "b": [0],
    }
    assert owned(assign({"a": Holdings(1, [0], [0]), "b": Holdings(1, [], [0])}, 1)) == {"a": [0], "b": []}


def test_a_dead_workers_partition_goes_to_its_standby_however_busy_that_is():
    shares = assign({"a": Holdings(1, [], []), "b": Holdings(1, [1, 2], [0, 1, 2])}, 3)
    assert owned(shares) == {"a": [], "b": [0, 1, 2]}


@pytest.mark.parametrize("woken", "az")
def test_a_worker_that_wakes_up_does_not_get_its_partition_back(woken):
    assert assign({woken: Holdings(3, [0], [0]), "m": Holdings(4, [0], [0])}, 1)["m"].owned == [0]


def test_a_released_worker_keeps_what_it_has_and_stands_by_for_nothing():
    shares = assign({"old": Holdings(owned=[0, 1, 2]), "new": Holdings(1, [3], [3])}, 4)
    assert (owned(shares), shares["old"].followed) == ({"old": [0, 1, 2], "new": [3]}, [])


def test_each_partition_has_one_owner_and_another_as_its_standby():
    chance = random.Random(0)
    for _ in range(300):
        count = chance.randint(1, 6)
        workers = {
            name: Holdings(
                chance.randint(0, 2), *(chance.sample(range(8), chance.randint(0, 4)) for _ in "ob")
            )
            for name in "abcd"[: chance.randint(2, 4)]
        }
        shares = assign(workers, count).values()
        for role in "owned", "followed":
            assert sorted(index for share in shares for index in getattr(share, role)) == list(range(count))
        assert not any(set(share.owned) & set(share.followed) for share in shares)
