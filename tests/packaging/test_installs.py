"""Installs as a user makes them. The libraries are lent from this environment instead of fetched again."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments, folder):
    run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments, folder=folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout's tracked files as they are now, committed elsewhere."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", folder=CHECKOUT).split("\0")[:-1]:
        if os.path.lexists(CHECKOUT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgSign=false")
    for command in ("init",), ("add", "."), (*author, "commit", "--message", "Everything"):
        run("git", *command, folder=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, as a release is."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, folder=repository)
    pip("wheel", "--no-deps", "--no-index", "--no-build-isolation", *folder.glob("*.tar.gz"), folder=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_code_schemas_migrations_and_page_and_nothing_else(wheel, repository):
    sources = run("git", "ls-files", "streams", "schemas", folder=repository).splitlines()
    expected = {f"streams/{name.removeprefix('streams/')}" for name in sources} - {"streams/schemas"}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == expected
    assert {"streams/schemas/frame.schema.json", "streams/schemas/clickhouse/0002_views.sql"} < held
    assert any(name.endswith(".html") for name in held)


@pytest.mark.parametrize("source", ["wheel", "repository"])
def test_an_install_outside_the_checkout_runs_the_demo(source, request, tmp_path):
    place = request.getfixturevalue(source)
    home = tmp_path / "venv"
    venv.create(home)
    python, packages = home / "bin" / "python", Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # A folder named in a .pth file has its own .pth files ignored, so the editable install stays out of reach.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed")
    wanted = place if source == "wheel" else f"git+{place.as_uri()}"
    pip("--python", python, "install", *offline, wanted, folder=tmp_path)

    location = run(python, "-c", "import streams; print(streams.__file__)", folder=tmp_path)
    assert Path(location.strip()).is_relative_to(packages)
    shown = run(home / "bin" / "slotstream", "demo", "--data", tmp_path / "data", folder=tmp_path)
    assert "GPU" in shown and "TOTAL" in shown.upper()
