import json
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from drem_tf import serving
from drem_tf.catalog import BACKBONES
from drem_tf.config import MAX_ITEMS, Config
from drem_tf.data.requests import Requests
from drem_tf.serving import graphs
from drem_tf.serving.checks import batch_like_server
from drem_tf.serving.samples import as_examples, sample_request
from drem_tf.serving.signatures import NO_SCORE
from tests.rankers import dense, noise_for, ranker_for, scores_of

MODELS = [(backbone, None) for backbone in BACKBONES] + [("heads", "feedback_free"), ("mlp", "rank_dist")]
TWO = [("mlp", "drem_plus"), ("emer", "drem_plus")]


@pytest.mark.parametrize("model", MODELS)
def test_every_signature_gives_the_scores_that_training_saw(exported, requests, model):
    ranker, served = exported(*model)
    assert serving.check(served.folder) == []
    inputs = dense(requests)
    real = np.arange(requests.sizes.max()) < requests.sizes[:, None]
    expected = scores_of(ranker, inputs)[real]
    np.testing.assert_allclose(served(requests), expected, atol=1e-4)

    shares, remainder = served.explain(requests)
    np.testing.assert_allclose(shares.sum(1) + remainder, expected, atol=1e-4)

    examples = [as_examples(dense(requests.take(np.array([r]))))["examples"][0] for r in range(len(requests))]
    np.testing.assert_allclose(
        served.run("examples", {"examples": examples})["scores"][real], expected, atol=1e-4
    )


def test_a_formulas_shares_are_its_terms(exported, requests):
    one = requests.take(np.array([0]))
    shares, remainder = exported("sum", "drem_plus")[1].explain(one)
    np.testing.assert_allclose(shares, (one.logits - one.logits.mean(0)) * 2 / 3, atol=1e-5)
    assert np.ptp(remainder) < 1e-5


def test_requests_are_on_axis_0_and_no_size_is_fixed(exported):
    ranker, served = exported()
    assert set(served.signatures["serving_default"].inputs) == {*ranker.config.inputs, "num_items"}
    for name in "serving_default", "examples", "explain":
        for tensor in [*served.signatures[name].inputs.values(), *served.signatures[name].outputs.values()]:
            sizes = [dim.size for dim in tensor.tensor_shape.dim]
            assert set(sizes[:2]) == {-1}
            assert tf.as_dtype(tensor.dtype) in (tf.float32, tf.int32, tf.string, tf.bool)


@pytest.mark.parametrize("model", TWO)
@pytest.mark.parametrize("items", [1, 10, 1000])
def test_any_list_length_and_unseen_categories_are_scored(exported, model, items):
    ranker, served = exported(*model)
    answer = served.run("serving_default", sample_request(ranker.config, items))
    assert answer["valid"].all()
    assert len(np.unique(answer["scores"])) > 0.99 * items


def spoil(request, name, value):
    column = request[name].copy()
    column.flat[-1] = value
    return request | {name: column}


@pytest.mark.parametrize("model", TWO)
@pytest.mark.parametrize("signature", ["serving_default", "explain"])
@pytest.mark.parametrize(
    ("name", "value", "valid"),
    [
        ("pctr", 1.5, False),
        ("pctr", -0.1, False),
        ("pvtr", np.inf, False),
        ("duration", -np.inf, False),
        ("num_items", -1, False),
        ("num_items", 6, False),
        ("num_items", 0, True),
        ("pctr", np.nan, True),
        ("pctr", 1.0, True),
        ("duration", np.nan, True),
        ("item_id", b"\xff", True),
    ],
)
def test_an_odd_request_leaves_its_neighbours_alone(exported, model, signature, name, value, valid):
    ranker, served = exported(*model)
    good, odd = sample_request(ranker.config, 2), spoil(sample_request(ranker.config, 5), name, value)
    answer = served.run(signature, batch_like_server([odd, good]))
    assert answer["valid"].tolist() == [valid, True, valid]
    assert served.run(signature, odd)["valid"].tolist() == [valid]
    np.testing.assert_allclose(answer["scores"][1, :2], served.run(signature, good)["scores"][0], atol=1e-5)
    assert (answer["scores"][1, 2:] == np.float32(NO_SCORE)).all()
    assert valid or (answer["scores"][0] == np.float32(NO_SCORE)).all()
    json.dumps({key: values.tolist() for key, values in answer.items()}, allow_nan=False)


def test_a_short_column_or_too_many_items_is_invalid(exported):
    ranker, served = exported()
    request = sample_request(ranker.config, 4)
    assert not served.run("serving_default", request | {"pctr": request["pctr"][:, :3]})["valid"][0]
    assert not served.run("serving_default", sample_request(ranker.config, MAX_ITEMS + 1))["valid"][0]


def test_a_malformed_example_leaves_its_neighbours_alone(exported):
    ranker, served = exported()
    request = sample_request(ranker.config, 4)
    malformed = [
        request | {"pctr": request["pctr"][:, :3]},
        request | {"pctr": request["item_id"]},
        {name: values for name, values in request.items() if name != "category"},
    ]
    examples = [b"\xff not a proto", b"", *(as_examples(r)["examples"][0] for r in [*malformed, request])]
    answer = served.run("examples", {"examples": examples})
    assert answer["valid"].tolist() == [False] * 5 + [True]
    np.testing.assert_allclose(
        answer["scores"][-1], served.run("serving_default", request)["scores"][0], atol=1e-5
    )
    assert not served.run("examples", {"examples": [b"\xff"]})["valid"][0]


def test_drem_adds_no_op_to_the_served_graph(exported):
    base, *others = (
        Counter(
            node.op
            for node in graphs.nodes(graphs.read(exported("mlp", method)[1].folder).meta_graphs[0].graph_def)
        )
        for method in ("base", "drem", "drem_plus")
    )
    assert others == [base, base]


def test_inputs_keep_the_users_column_names(requests, tmp_path):
    names = {"pctr": "P(click) %", "pvtr": "pVTR", "plvtr": "pvtr", "category": "类别", "duration": "lambda"}
    table = requests.table.rename_columns([names.get(name, name) for name in requests.table.column_names])
    config = Config.parse(
        {
            "data": {"request": "request_id"},
            "tasks": {"P(click) %": {}, "pVTR": {}, "pvtr": {}},
            "features": {"categorical": ["类别"], "numeric": ["lambda"]},
        }
    )
    renamed = Requests(table, requests.offsets, config)
    serving.export(ranker_for(renamed), tmp_path, noise_for(renamed))
    assert set(serving.ServedModel(tmp_path).signatures["explain"].inputs) == {*names.values(), "num_items"}
    assert serving.check(tmp_path) == []


def test_the_example_rest_body_is_a_valid_call(exported):
    served = exported()[1]
    (instance,) = serving.read_extra(served.folder, "request.json")["instances"]
    assert served.run("serving_default", {name: [values] for name, values in instance.items()})["valid"].all()


def test_python_loads_the_export_too(exported):
    ranker, served = exported()
    request = sample_request(ranker.config, 3)
    loaded = tf.saved_model.load(served.folder)
    answer = loaded.signatures["serving_default"](**{n: tf.constant(v) for n, v in request.items()})
    np.testing.assert_allclose(answer["scores"], scores_of(ranker, request), atol=1e-5)
