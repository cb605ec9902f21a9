import functools

import pytest

from drem_tf import serving
from tests.rankers import logs, noise_for, ranker_for


@pytest.fixture(scope="session")
def requests():
    return logs()


@pytest.fixture(scope="session")
def exported(requests, tmp_path_factory):
    """From a backbone and a method to a ranker and its export."""

    @functools.cache
    def make(backbone="mlp", method="drem_plus"):
        ranker, folder = ranker_for(requests, backbone, method), tmp_path_factory.mktemp(backbone)
        serving.export(ranker, folder, noise_for(requests))
        return ranker, serving.ServedModel(folder)

    return make
