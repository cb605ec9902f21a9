import functools

import pytest

from drem_tf import serving
from drem_tf.data.requests import Requests
from tests.rankers import logs, noise_for, ranker_for
from tests.serving.models import odd_ranker


@pytest.fixture(scope="session")
def requests():
    return logs()


@pytest.fixture(scope="session")
def exported(requests, tmp_path_factory):
    """From a backbone and a method to a ranker and its export."""

    @functools.cache
    def make(backbone, method):
        ranker, folder = ranker_for(requests, backbone, method), tmp_path_factory.mktemp(backbone)
        serving.export(ranker, folder, noise_for(requests))
        return ranker, serving.ServedModel(folder)

    return lambda backbone="mlp", method=None: make(backbone, method)


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """From the arguments of `odd_ranker` to that ranker and its export."""

    @functools.cache
    def make(mix, without):
        (ranker, noise), folder = odd_ranker(mix, without), tmp_path_factory.mktemp("odd")
        serving.export(ranker, folder, noise)
        return ranker, serving.ServedModel(folder)

    return lambda mix="item", without=(): make(mix, without)


@pytest.fixture(scope="session")
def documented(tmp_path_factory):
    """A default model with the columns of the manual's examples."""
    requests, folder = logs(tasks=2), tmp_path_factory.mktemp("documented")
    config = requests.config.replace(features={"categorical": ["category"], "numeric": ["duration"]})
    requests = Requests(requests.table, requests.offsets, config)
    serving.export(ranker_for(requests, "heads"), folder, noise_for(requests))
    return serving.ServedModel(folder)
