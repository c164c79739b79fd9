"""Runs a program in its own network, mount and PID namespaces, where a kubelet cannot change the machine."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.stack.cache import UnavailableError

_UNSHARE = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
# The kubelet sets the three kernel parameters for the whole machine, unless it finds these values there.
_PREPARE = """
set -e
ip link set lo up
mount --make-rshared /
for folder in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $folder; done
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
mkdir /run/confined
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    name=${setting%=*}
    echo ${setting#*=} > /run/confined/${name#*/}
    mount --bind /run/confined/${name#*/} /proc/sys/$name
done
exec "$@"
"""


def confined(command: Sequence[str | Path]) -> list[str | Path]:
    """The command line that runs `command` confined. All that it starts ends with it."""
    if os.geteuid() != 0:
        raise UnavailableError("a real kubelet needs root")
    if missing := [program for program in ("unshare", "ip") if not shutil.which(program)]:
        raise UnavailableError(f"a real kubelet needs {' and '.join(missing)} on PATH")
    prefix = [*_UNSHARE, "sh", "-c", _PREPARE, "sh"]
    trial = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise UnavailableError(f"a real kubelet needs namespaces of its own: {trial.stderr.strip()}")
    return [*prefix, *command]


def is_confined() -> bool:
    return os.getpid() == 1 and Path("/run/confined").is_dir()
