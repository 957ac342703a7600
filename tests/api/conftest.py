from contextlib import ExitStack

import pytest

from samosad.api.app import create_app
from tests.api.support import Api
from tests.support.models import tiny_model
from tests.support.scripted import QWEN_LIKE, scripted


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("api"), template=QWEN_LIKE, context=8192, name="tiny")


@pytest.fixture
async def start(aiohttp_client, tmp_path, model):
    """Makes an Api with the given settings."""
    with ExitStack() as stack:

        async def make(**settings):
            rig = stack.enter_context(scripted(tmp_path, **{"model": model} | settings))
            return Api(await aiohttp_client(create_app(rig.settings, rig.runtime, rig.chat)), rig)

        yield make


@pytest.fixture
async def api(start):
    return await start()
