import pytest
from support.commands import Scripts
from support.processes import marked

import spotrl


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with spotrl.connect(home=tmp_path_factory.mktemp("home")) as connected:
        yield connected


@pytest.fixture
def scripts(client, tmp_path):
    yield Scripts(client, tmp_path)
    assert marked(TEST_FOLDER=str(tmp_path)) == []
