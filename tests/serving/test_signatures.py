import inspect
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.function.polymorphism.function_type import sanitize_arg_name

from drem_tf import serving
from drem_tf.catalog import BACKBONES
from drem_tf.config import MAX_ITEMS
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.serving import graphs, saved_model
from drem_tf.serving.checks import agree, batch_like_server, graph_scores
from drem_tf.serving.interface import MISSING, NO_SCORE
from drem_tf.serving.samples import as_examples, edge_cases, sample_request, with_weights
from tests.rankers import dense, logs, noise_for, ranker_for, scores_of
from tests.serving.models import NAMES

MODELS = [(backbone, None) for backbone in BACKBONES] + [("heads", "feedback_free"), ("mlp", "rank_dist")]
TWO = [("heads", None), ("heads", "feedback_free"), ("emer", None)]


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
    shares, remainder = exported("sum")[1].explain(one)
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
        ("pctr", MISSING, True),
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


@pytest.mark.parametrize("mix", ["item", "request"])
def test_inputs_keep_the_users_column_names(odd, mix):
    served = odd(mix)[1]
    assert set(served.signatures["explain"].inputs) == {*NAMES, "num_items"}
    assert set(served.signatures["weighted"].inputs) == {*NAMES, "num_items", "task_weights_"}
    assert serving.check(served) == []


def test_python_loads_the_signatures_under_the_users_column_names(odd, monkeypatch):
    served = odd()[1]
    signatures = tf.saved_model.load(served.folder).signatures
    request = with_weights(sample_request(served.config, 3), served.config, [1, 2, 3, 4])
    expected = served.run("weighted", request)["scores"]
    inputs = {name: tf.constant(values) for name, values in request.items()}
    inputs["self_"], inputs["lambda_"] = inputs.pop("self"), inputs.pop("lambda")
    assert set(signatures["weighted"].structured_input_signature[1]) == set(inputs)
    # TensorFlow takes this path after it has formatted an error, which costs milliseconds.
    monkeypatch.setattr(signatures["weighted"], "_call_with_flat_signature", None)
    np.testing.assert_allclose(signatures["weighted"](**inputs)["scores"], expected, atol=1e-6)


@given(st.lists(st.text("aA_ 1²类", min_size=1, max_size=3) | st.sampled_from(["self", "if"]), unique=True))
def test_any_column_names_give_parameters_that_python_takes_in_tensorflows_order(names):
    keywords = saved_model._python_names(names)
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(sanitize_arg_name(each), kind).name for each in keywords.values()]
    assert parameters == sorted(set(parameters)) and set(keywords) == set(names)


@pytest.mark.parametrize("mix", ["item", "request"])
def test_the_keras_model_the_graph_and_numpy_agree_on_edge_cases(odd, mix):
    ranker, served = odd(mix)
    requests = edge_cases(served.config, served.heads)
    real = np.arange(requests.sizes.max()) < requests.sizes[:, None]
    assert agree(served.heads, requests, served(requests), scores_of(ranker, dense(requests))[real])
    assert agree(served.heads, requests, served(requests), graph_scores(served, requests))
    assert not agree(served.heads, requests, served(requests), served(requests) + 0.02)

    explained, (shares, _) = served.run("explain", dense(requests)), served.explain(requests)
    np.testing.assert_allclose(explained["shares"][real], shares, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(
        explained["shares"].sum(-1) + explained["remainder"], explained["scores"], atol=1e-4
    )


@pytest.mark.parametrize("model", TWO)
@pytest.mark.parametrize(("name", "value"), [("pctr", 1.5), ("pvtr", -1e-9), ("duration", np.inf)])
def test_a_request_that_the_graph_finds_invalid_has_no_score(exported, requests, model, name, value):
    served, values = exported(*model)[1], requests.numbers(name).copy()
    values[requests.offsets[3]] = value
    table = requests.table.set_column(requests.table.column_names.index(name), name, pa.array(values))
    spoiled = Requests(table, requests.offsets, requests.config)
    for scores in served(spoiled), graph_scores(served, spoiled), *served.explain(spoiled):
        assert ((requests.segment_ids == 3) == np.isnan(scores).T).all()


@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf, -3e38])
def test_the_slots_after_a_requests_items_may_hold_anything(odd, junk):
    served = odd("request")[1]
    short, long = sample_request(served.config, 2), sample_request(served.config, 5)
    batch = batch_like_server([short, long])
    for values in batch.values():
        if values.dtype == np.float32:
            values[0, 2:] = junk
    alone = served.run("serving_default", short)["scores"][0]
    np.testing.assert_allclose(served.run("serving_default", batch)["scores"][0, :2], alone, atol=1e-4)


def test_in_numpy_an_items_score_does_not_depend_on_its_place_in_the_table(exported):
    heads, many = exported("heads")[1].heads, logs(6000)
    together = heads(many)
    for r in range(0, len(many), 150):
        alone = heads(many.take(np.array([r])))
        np.testing.assert_array_equal(alone, together[many.offsets[r] : many.offsets[r + 1]])


def by_every_signature(served, request):
    calls = {"serving_default": request, "explain": request, "examples": as_examples(request)}
    if served.steerable:
        calls["weighted"] = with_weights(request, served.config, served.config.task_weights)
    return [served.run(name, call)["scores"][0] for name, call in calls.items()]


def alike_but_for(config, name, values):
    request = {n: np.repeat(v, len(values), -1) for n, v in sample_request(config, 1).items()}
    return request | {name: np.float32([values]), "num_items": np.int32([len(values)])}


@pytest.mark.parametrize("model", [("heads", None), ("heads", "feedback_request"), ("sum", None)])
def test_tiny_probabilities_keep_their_order_in_every_signature(exported, model):
    served = exported(*model)[1]
    for scores in by_every_signature(served, alike_but_for(served.config, "pctr", [1e-7, 1e-8, 1e-9, 0])):
        assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("method", ["feedback", "feedback_request"])
def test_rare_tasks_leave_a_score_the_precision_for_that(method, tmp_path):
    requests = logs(300, rates=[0.3, 0.0005, 0.0002])
    serving.export(ranker_for(requests, "heads", method), tmp_path, noise_for(requests))
    served = serving.ServedModel(tmp_path)
    for name in served.config.tasks:
        request = alike_but_for(served.config, name, [1e-7, 1e-8, 1e-9, 0])
        request |= {
            n: np.full((1, 4), np.median(requests.numbers(n))) for n in served.config.tasks if n != name
        }
        assert (np.diff(by_every_signature(served, request)) < 0).all()


@pytest.mark.parametrize("model", [("heads", None), ("mlp", None)])
def test_a_number_outside_the_training_range_acts_like_the_nearest_inside(exported, requests, model):
    served, seen = exported(*model)[1], requests.numbers("duration")
    values = [seen.min(), 0, -3e38, seen.max(), 1.8e9, 3e38]
    for scores in by_every_signature(served, alike_but_for(served.config, "duration", values)):
        assert np.ptp(scores.reshape(2, 3), axis=1).max() < 1e-5


@pytest.mark.parametrize("model", [("heads", None), ("mlp", None)])
@pytest.mark.parametrize("name", ["pctr", "duration"])
def test_strict_json_can_say_that_a_number_is_missing(exported, model, name):
    served = exported(*model)[1]
    values = [np.nan, json.loads(json.dumps(MISSING, allow_nan=False))]
    for scores in by_every_signature(served, alike_but_for(served.config, name, values)):
        assert scores[0] == pytest.approx(scores[1], abs=1e-5)
        assert scores[0] > NO_SCORE / 2


def test_each_request_is_mixed_by_its_own_weights(exported, requests):
    served, weights = exported("heads")[1], np.random.default_rng(0).normal(size=(len(requests), 3))
    scores = served.run("weighted", dense(requests) | {"task_weights": weights})["scores"]
    for r in 0, 7:
        steered = serving.ServedModel(served.folder, dict(zip(served.config.tasks, weights[r], strict=True)))
        expected = steered(requests.take(np.array([r])))
        np.testing.assert_allclose(scores[r, : len(expected)], expected, atol=1e-4)


@pytest.mark.parametrize("weights", [[1, np.nan, 1], [np.inf, 1, 1], [0, 0, 0], [1e30, 1, 1], [1, 2, 3, 4]])
def test_one_callers_bad_weights_mark_only_that_request(exported, weights):
    served = exported("heads")[1]
    two = batch_like_server([sample_request(served.config, 4)])
    good = two | {"task_weights": np.float32([[2, 1, 0], [0, 1, 3]])}
    bad = with_weights(sample_request(served.config, 6), served.config, weights)
    answer = served.run("weighted", batch_like_server([good, bad]))
    assert answer["valid"].tolist() == [True, True, False, True, True]
    np.testing.assert_allclose(answer["scores"][:2, :4], served.run("weighted", good)["scores"], atol=1e-5)
    assert (answer["scores"][2] == np.float32(NO_SCORE)).all()


@pytest.mark.parametrize("weights", [[[1, 1]], [[1, 1, 1, 1]], [[1, 2, 3]] * 2, [1, 2, 3]])
def test_weights_of_another_shape_are_a_clear_error_when_no_one_else_is_failed(exported, weights):
    served = exported("heads")[1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"shape \[requests, 3\].*pctr, pvtr, plvtr"):
        served.run("weighted", sample_request(served.config, 4) | {"task_weights": np.float32(weights)})


def test_a_network_has_no_weights_to_change(exported):
    with pytest.raises(InputError, match="no signature 'weighted'"):
        exported()[1].run("weighted", {})


@pytest.mark.parametrize(
    "wrong",
    [
        {"num_items": [3, 3]},
        {"num_items": 3},
        {"num_items": [[3]]},
        {"pctr": [0.1] * 3},
        {"pctr": [[[0.1]] * 3]},
    ],
)
def test_a_tensor_of_the_wrong_shape_is_a_clear_error(exported, wrong):
    served = exported("heads")[1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"shape \[requests, items\]"):
        served.run("serving_default", sample_request(served.config, 3) | wrong)


@pytest.mark.parametrize("model", TWO)
@pytest.mark.parametrize("requests_", [0, 1])
def test_an_empty_call_or_request_is_answered(exported, model, requests_):
    served = exported(*model)[1]
    call = {name: values[:requests_] for name, values in sample_request(served.config, 0).items()}
    for signature in "serving_default", "explain":
        answer = served.run(signature, call)
        assert answer["scores"].shape == (requests_, 0)
        assert answer["valid"].all()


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
