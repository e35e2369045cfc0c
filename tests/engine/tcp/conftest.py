import pytest

from tests.support import pulsar
from tests.support.network import Network
from tests.support.tcp import CLIENT


@pytest.fixture
def network():
    return Network()


@pytest.fixture
def talk(network):
    return pulsar.connect(network, CLIENT)
