import shutil

import pytest

from streams.access.tokens import create_token
from streams.settings import Settings
from streams.timestamps import DAY
from streams.warehouse import open_warehouse
from tests.support.two_teams import store_two_teams


@pytest.fixture(scope="module")
def two_teams(_migrated_folder, tmp_path_factory):
    """A history that a module's tests share, and so must not change."""
    folder = shutil.copytree(_migrated_folder, tmp_path_factory.mktemp("teams") / "data", symlinks=True)
    with open_warehouse(folder, None, Settings(), write=True) as warehouse:
        store_two_teams(warehouse)
        yield warehouse


@pytest.fixture(scope="module")
def tokens(two_teams):
    holders = {"admin": "", "team": "vision", "user": "alice"}
    return {role: create_token(two_teams, role, name, DAY)[0] for role, name in holders.items()}
