"""The first thirteen rows are what kube-scheduler 1.34.3 gave: true, false or an error for each device."""

import subprocess
import sys

import msgspec
import pytest

from streams.kubetypes.devices import Device
from streams.scheduler.devices.selectors import DeviceValues, Selector, SelectorError
from tests.support.devices import NVIDIA, PCIE_ROOT, device

A = f"device.attributes['{NVIDIA}']"
D = "device.attributes['compute-domain.nvidia.com']"
M = f"device.capacity['{NVIDIA}'].memory"


def gpu(product, architecture, compute, driver, memory, **attributes):
    versions = {"cudaComputeCapability": {"version": compute}, "driverVersion": {"version": driver}}
    named = {"type": "gpu", "productName": product, "architecture": architecture}
    return NVIDIA, device("d", named | versions | attributes, memory)


A100 = ("NVIDIA A100-PCIE-40GB", "Ampere", "8.0.0", "550.54.15")
DEVICES = [
    gpu("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", "580.126.20", "81559Mi"),
    gpu(*A100, "40Gi", **{PCIE_ROOT: "pci0000:64"}),
    gpu(*A100, "4864Mi", type="mig", profile="1g.5gb"),
    ("compute-domain.nvidia.com", device("channel-0", {"type": "channel", "id": 0}, capacity={})),
]


def verdicts(expression):
    selector, found = Selector(expression), ""
    for driver, each in DEVICES:
        try:
            found += "FT"[selector.selects(DeviceValues(driver, msgspec.convert(each, Device)))]
        except SelectorError:
            found += "E"
    return found


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"device.driver == '{NVIDIA}' && {A}.type == 'gpu'", "TTFF"),
        (f"device.driver == 'compute-domain.nvidia.com' && {D}.type == 'channel' && {D}.id == 0", "FFFT"),
        (f"{A}.profile == '1g.5gb'", "EETE"),
        (f"{A}.productName.lowerAscii().matches('^.*a100.*$')", "FTTE"),
        (f'{M}.isGreaterThan(quantity("40Gi"))', "TFFE"),
        (f"{M}.compareTo(quantity('40Gi')) >= 0", "TTFE"),
        (f"{A}.cudaComputeCapability.compareTo(semver('9.0.0')) >= 0", "TFFE"),
        (
            f"cel.bind(g, {A}, g.architecture in ['Hopper','Blackwell'] && g.driverVersion.major() >= 570)",
            "TFFE",
        ),
        (f"has({A}.profile) && {A}.profile.startsWith('1g')", "FFTF"),
        ("device.attributes['resource.kubernetes.io'].?pcieRoot.orValue('') == 'pci0000:64'", "FTFF"),
        (f"{M} == quantity('40960Mi')", "FTFE"),
        (f"{A}.profile == '1g.5gb' && {A}.type == 'mig'", "FFTE"),
        (f"{A}.cudaComputeCapability == '9.0.0'", "EEEE"),
        (f"'{NVIDIA}' in device.attributes && {A}['type'] == 'gpu'", "TTFF"),
        (f"{A}.size() == 5", "TTFF"),
        (f"// don't take a part\n{A}.type == 'gpu'", "TTFE"),
        (f"r'\\d' != '''it's''' && {A}.type == 'gpu'", "TTFE"),
        (f"device.attributes[ 'x.y' ].size() == 0 && {A}\n  .type == 'mig'", "FFTE"),
        ("device.attributes[device.driver].type == 'gpu'", "TTFF"),
        (f"{A}.exists(name, name == 'profile')", "FFTF"),
        (f"{M}.sub(quantity('39Gi')).add(1).asInteger() == 1073741825", "FTFE"),
        (f"{A}.driverVersion.isLessThan(semver('v560.1', true))", "FTTE"),
        ("semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && !isSemver('1.0')", "TTTT"),
        ("'device.driver'.size() == 13 && sign(quantity('-1m')) == -1 && !isQuantity('x')", "TTTT"),
        (f"{M}.isLessThan(semver('1.0.0'))", "EEEE"),
        (f"{A}.type", "EEEE"),
    ],
)
def test_verdicts(expression, expected):
    assert verdicts(expression) == expected


def test_the_library_is_not_imported_without_need():
    program = "import sys, streams.engine; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
