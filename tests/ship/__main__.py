"""`make ship-check`: build the image, and run the chart on a real kubelet."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tests.ship.cluster import IMAGE
from tests.ship.releases import RELEASES
from tools.stack.cache import UnavailableError
from tools.stack.control_plane import kubernetes_programs
from tools.stack.image import CHECKOUT, build_image
from tools.stack.kafka import java_command
from tools.stack.node.confinement import confined
from tools.stack.node.programs import runtime_programs
from tools.stack.programs import helm


@click.command()
@click.option("--image", type=Path, help="An archive of the image. It is built only if it is missing.")
@click.argument("releases", nargs=-1, type=click.Choice(RELEASES))
def main(image, releases):
    """Build deploy/Dockerfile, install the chart in each of its forms, and use it."""
    logs = Path(tempfile.mkdtemp(prefix="slotstream-ship-"))
    image = (image or logs / "image.tar").resolve()
    try:
        command = confined([sys.executable, "-m", "tests.ship.releases", image])
        # There is no network inside.
        for fetch in kubernetes_programs, runtime_programs, helm, java_command:
            fetch()
        if not image.exists():
            build_image(IMAGE, image)
    except UnavailableError as error:
        sys.exit(str(error))
    for name in releases or RELEASES:
        (logs / name).mkdir()
        if subprocess.run([*command, name, logs / name], cwd=CHECKOUT).returncode:
            sys.exit(f"FAILED: the {name} release; see {logs / name}")
    shutil.rmtree(logs)
    print("Passed.")


if __name__ == "__main__":
    main()
