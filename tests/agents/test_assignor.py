"""How partitions are dealt to workers."""

import random

import pytest

from fetchline.agents.assignor import Claim, assign_partitions


@pytest.mark.parametrize("seed", range(20))
def test_any_run_of_joins_and_leaves_stays_even_and_moves_only_what_it_must(seed):
    rng = random.Random(seed)
    count, hands = rng.randint(1, 24), {}
    for generation in range(40):
        claims = {member: Claim(generation, frozenset(hand)) for member, hand in hands.items()}
        leaving = rng.choice(list(claims)) if len(claims) > 1 and rng.random() < 0.45 else None
        if leaving:
            del claims[leaving]
        else:
            claims[joining := f"worker-{rng.random()}"] = Claim(stored=frozenset(rng.sample(range(30), 5)))
        before, hands = hands, assign_partitions(count, claims)

        assert sorted(p for hand in hands.values() for p in hand) == list(range(count))
        assert max(map(len, hands.values())) - min(map(len, hands.values())) <= 1
        moved = {p for member, hand in hands.items() for p in hand if p not in before.get(member, ())}
        assert moved == set(before[leaving] if leaving else hands[joining])


def test_a_thawed_worker_does_not_take_back_what_has_moved():
    claims = {
        "thawed": Claim(3, frozenset({0, 1})),
        "b": Claim(4, frozenset({0})),
        "c": Claim(4, frozenset({1})),
    }
    assert assign_partitions(3, claims) == {"b": [0], "c": [1], "thawed": [2]}


def test_a_restarted_worker_gets_the_partitions_that_it_has_on_disk():
    claims = {"running": Claim(7, frozenset(range(4))), "restarted": Claim(stored=frozenset({0, 2}))}
    assert assign_partitions(4, claims) == {"restarted": [0, 2], "running": [1, 3]}
