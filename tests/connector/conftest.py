import pytest

from tests.support.servers.proxy import proxied


@pytest.fixture
async def proxy(kube, tmp_path):
    async with proxied(kube, tmp_path) as running:
        yield running
