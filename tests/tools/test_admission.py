from dataclasses import replace

import pytest

from streams.kube.workloads.table import JOB, WORKLOAD_KINDS
from tools.admission.policies import FILE, rendered


def test_the_charts_policies_are_those_of_the_table():
    assert FILE.read_text() == rendered(), "run `python -m tools.admission`"


def test_a_kind_without_template_paths_is_refused():
    new = replace(JOB, group="example.com", kind="Sweep", resource="sweeps", templates=())
    with pytest.raises(ValueError, match=r"pod templates of Sweep\.example\.com"):
        rendered([*WORKLOAD_KINDS, new])
