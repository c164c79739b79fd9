import json

import pytest


@pytest.fixture
def run(cli, warehouse, data_folder):
    return lambda *arguments: cli(*arguments, "--data", data_folder)


@pytest.fixture
def close(run):
    return lambda month, *more: json.loads(run("invoice", "close", month, "--yes", "-o", "json", *more))


@pytest.fixture
def show(run):
    return lambda month, *more: json.loads(run("invoice", "show", month, "-o", "json", *more))
