"""What containers see of the DRA devices that slotstream allocated, under a real kubelet."""

import json

import pytest

from tests.kubelet.dra_experiment import CONFIG, GPUS
from tools.stack.devices import DRIVER


@pytest.fixture(scope="module")
def evidence(run_confined):
    return json.loads((run_confined("tests.kubelet.dra_experiment") / "evidence.json").read_text())


@pytest.mark.parametrize("gang", ["claims", "extended"])
def test_a_gangs_containers_see_the_devices_they_were_given(evidence, gang):
    everything = []
    for status in (pod["status"] for pod in evidence["pods"] if pod["metadata"]["name"].startswith(gang)):
        assert status["phase"] == "Succeeded", status
        seen = {
            each["name"]: sorted(each["state"]["terminated"].get("message", "").split())
            for each in status["containerStatuses"]
        }
        named = (
            status["resourceClaimStatuses"][0] if gang == "claims" else status["extendedResourceClaimStatus"]
        )
        devices = evidence["prepared"][named["resourceClaimName"]]
        given = sorted(f"{DRIVER}/gpu={each['device']}" for each in devices["results"])
        assert seen == {"main": given, "other": []} and len(given) == 2
        assert devices.get("config") == ([{"source": "FromClaim", **CONFIG}] if gang == "claims" else None)
        everything += given
    assert len(set(everything)) == GPUS
