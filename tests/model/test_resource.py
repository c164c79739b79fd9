from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from streams.model import Resource
from streams.model.resource import CARD, card_units

GPU = "nvidia.com/gpu"
amounts = st.integers(0, 10**12)
resources = st.builds(Resource, amounts, amounts, st.dictionaries(st.sampled_from([GPU, "a/b"]), amounts))


def test_comparisons_have_no_tolerance():
    assert not Resource(1001).less_equal(Resource(1000))
    assert Resource(1000).less_equal(Resource(1000))
    assert not Resource(9, 9).is_empty()
    assert Resource(scalars={GPU: 0}).is_empty()


def test_less_is_strict_in_every_dimension():
    assert Resource(1, 1).less(Resource(2, 2))
    assert not Resource(1, 0).less(Resource(2, 0))
    assert not Resource(1, 1, {GPU: 1}).less(Resource(2, 2))


def test_a_request_fits_beside_a_deficit_that_it_does_not_touch():
    room = Resource(4000, scalars={GPU: -2000})

    assert Resource(1000).less_equal(room)
    assert not Resource(1000).less_equal_strict(room)


def test_diff_covers_the_dimensions_of_both_sides():
    assert Resource(3000).diff(Resource(1000, scalars={GPU: 1000})) == (
        Resource(2000),
        Resource(scalars={GPU: 1000}),
    )


def test_fit_delta_is_negative_only_where_room_is_short():
    delta = Resource(1000, 5, {GPU: 1000}).fit_delta(Resource(1000, 2, {GPU: 3000}))

    assert (delta.get("cpu"), delta.get("memory"), delta.get(GPU)) == (0, 3, -2000)


def test_scalars_names_and_text():
    amount = Resource(2000, 1024, max_task_num=110)
    amount.add_scalar(GPU, 500)
    amount.add_scalar(GPU, 500)

    assert str(amount) == "cpu 2000.00, memory 1024.00, nvidia.com/gpu 1000.00"
    assert amount.resource_names() == ["cpu", "memory", GPU]
    assert amount.is_zero("a/b") and not amount.is_zero(GPU)
    assert amount.clone().multi(1.5).amounts() == {"cpu": 3000, "memory": 1536, GPU: 1500}
    assert amount.clone().add(amount).max_task_num == 110


@settings(derandomize=True, max_examples=100)
@given(resources, resources)
def test_arithmetic_is_exact(one, other):
    above, below = one.diff(other)
    largest = one.clone().set_max_resource(other)

    assert one.clone().add(other).sub(other) == one
    assert other.clone().add(above).sub(below) == one
    assert one.less_equal(largest) and other.less_equal(largest)
    assert largest == one.clone().add(below)


def test_equal_shares_fill_a_card_and_one_more_does_not_fit():
    for parts in (*range(1, 200), 16276):
        share = card_units(Fraction(1, parts))
        assert share * parts <= CARD < share * (parts + 1)
