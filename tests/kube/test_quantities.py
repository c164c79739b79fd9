import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.errors import InvalidInputError
from streams.kube import get_pod_resource_request, get_pod_resource_without_init_containers, pod_key
from streams.kube.quantity import parse_quantity, whole_value
from streams.kube.requests import read_amounts


@pytest.mark.parametrize(
    ("text", "whole", "milli"),
    [
        ("100m", 1, 100),
        ("0.1m", 1, 1),
        ("1n", 1, 1),
        ("0.1Mi", 104858, 104857600),
        ("1.5Gi", 1610612736, 1610612736000),
        ("1E", 10**18, 10**21),
        ("1E3", 1000, 10**6),
        ("+12e-1", 2, 1200),
        ("1.", 1, 1000),
        (".5k", 500, 500000),
        ("9Ei", 2**63 - 1, (2**63 - 1) * 1000),
        (2, 2, 2000),
        (0.1, 1, 100),
    ],
)
def test_quantities_round_up(text, whole, milli):
    assert whole_value(text) == whole
    assert read_amounts({"cpu": text}) == {"cpu": min(milli, 2**56)}


def test_quantities_round_away_from_zero_at_a_billionth():
    assert parse_quantity("-1e-20") == Fraction(-1, 10**9)


@pytest.mark.parametrize(
    "text", ["", "1K", "1i", "0.1mi", "1.1.M", " 1", "1\n", ".", "\uff11", "1e99999999", "9" * 999]
)
def test_other_spellings_are_refused(text):
    with pytest.raises(InvalidInputError, match="is not a quantity"):
        parse_quantity(text)


@settings(derandomize=True, max_examples=500)
@given(st.text("0123456789.+-eEKMGimnuk_/ ", max_size=12) | st.floats() | st.integers())
def test_any_input_is_a_bounded_number_or_a_clear_refusal(text):
    with contextlib.suppress(InvalidInputError):
        assert abs(parse_quantity(text)) < 2**63


def container(name, cpu, **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


SPEC = {
    "containers": [container("one", "2"), container("two", "1")],
    "initContainers": [
        container("a", "4"),
        container("side", "1", restartPolicy="Always"),
        container("b", "5"),
    ],
    "overhead": {"cpu": "250m"},
}


def test_the_init_peak_includes_earlier_sidecars():
    assert get_pod_resource_request({"spec": SPEC}).milli_cpu == 6250
    assert get_pod_resource_without_init_containers({"spec": SPEC}).milli_cpu == 4250


def test_a_pod_level_request_replaces_cpu_but_never_gpus():
    request = get_pod_resource_request(
        {"spec": {**SPEC, "resources": {"requests": {"cpu": 8, "nvidia.com/gpu": 2}}}}
    )

    assert request.amounts() == {"cpu": 8250}


def test_a_limit_stands_in_for_a_missing_request():
    resources = {
        "requests": {"cpu": "1"},
        "limits": {"cpu": "2", "nvidia.com/gpu": 1, "hugepages-2Mi": "4Mi"},
    }

    request = get_pod_resource_request({"spec": {"containers": [{"resources": resources}]}})

    assert request.amounts() == {"cpu": 1000, "nvidia.com/gpu": 1000, "hugepages-2Mi": 4 * 2**20}


@pytest.mark.parametrize(
    ("wanted", "reason", "held"), [("1", "", 3000), ("8", "Deferred", 8000), ("8", "Infeasible", 3000)]
)
def test_a_resize_holds_the_larger_amount_unless_it_is_infeasible(wanted, reason, held):
    status = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [container("main", "2", allocatedResources={"cpu": "3"})],
    }

    assert (
        get_pod_resource_request(
            {"spec": {"containers": [container("main", wanted)]}, "status": status}
        ).milli_cpu
        == held
    )


def test_pod_key():
    assert pod_key({"metadata": {"name": "a", "namespace": "ml"}, "spec": {}}) == "ml/a"
