import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import hypothesis
import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest
from hypothesis import strategies as st

from drem_tf import serving
from drem_tf.cli.main import main
from drem_tf.data.batching import raw_columns
from drem_tf.data.requests import Requests
from drem_tf.errors import InputError
from drem_tf.jobs.export import export
from drem_tf.serving import checks, interface, samples
from drem_tf.serving.portable import json_model, onnx_model
from tests.serving.models import EDGES, KINDS, NAMES, VOCABULARIES, odd_ranker

PAGE = (Path(__file__).parents[2] / "docs/export.md").read_text()
ONNX_EXAMPLE, REFERENCE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
exec(REFERENCE.partition("with open(")[0], reference := {})


def test_the_manuals_commands_and_examples_run(documented, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    serving.publish(documented.folder, "out/serving", {})
    for command in re.findall(r"^drem (.*)", PAGE, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    exec(REFERENCE, {})
    exec(ONNX_EXAMPLE, names := {})
    batch = {name: values[None] for name, values in names["request"].items()} | {"num_items": [2]}
    np.testing.assert_allclose(
        names["scores"], documented.run("serving_default", batch)["scores"][0], atol=1e-4
    )


@pytest.mark.parametrize("mix", ["item", "request"])
def test_the_json_has_samples_that_the_reference_scorer_meets(odd, mix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(odd(mix)[1].folder, "ranker.json")
    exec(REFERENCE, names := {})
    inputs = [sample["inputs"] for sample in names["model"]["samples"]]
    assert {None, 0, 1} <= {value for request in inputs for value in request["pCTR"]}
    assert {"", "unseen", "é"} <= {value for request in inputs for value in request["类别"]}
    assert not {value for request in inputs for value in request["user"]} & set(VOCABULARIES["user"])


@pytest.mark.parametrize("mix", ["item", "request"])
def test_the_onnx_is_standard_and_named_after_the_columns(odd, mix, tmp_path):
    export(odd(mix)[1].folder, tmp_path / "ranker.ONNX")
    model = onnx.load_from_string((tmp_path / "ranker.ONNX").read_bytes())
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {"", "ai.onnx.ml"}
    assert [tensor.name for tensor in model.graph.input] == NAMES
    assert [tensor.name for tensor in model.graph.output] == ["scores_"]


def numbers(low, high):
    return st.floats(low, high, width=32, allow_subnormal=False, allow_infinity=False) | st.just(np.nan)


RANGES = {"probability": (0, 1), "amount": (0, None), "logit": (None, None)}
ITEM = st.fixed_dictionaries(
    {name: numbers(*RANGES[kind]) for name, kind in KINDS.items()}
    | {name: st.sampled_from(["", "new", *known]) for name, known in VOCABULARIES.items()}
    | {name: numbers(None, None) | st.sampled_from([0.0, *edges]) for name, edges in EDGES.items()}
)


@hypothesis.given(
    st.sampled_from(["item", "request"]),
    st.sets(st.sampled_from(NAMES[1:])),
    st.lists(ITEM, min_size=1, max_size=8),
    st.integers(0, 9),
)
@hypothesis.example("item", set(NAMES[1:]), [{"pCTR": 0.3}], 0)
def test_numpy_onnx_and_the_reference_scorer_agree(mix, without, items, seed):
    ranker = odd_ranker(mix, without, seed)[0]
    config, heads = ranker.config, ranker.heads
    requests = Requests(pa.Table.from_pylist(items), np.array([0, len(items)]), config)
    stored = json.loads(json_model.serialize(heads, requests, heads(requests)))
    expected = np.array(reference["score"](stored, stored["samples"][0]["inputs"]))
    assert checks.agree(heads, requests, expected, heads(requests))
    assert checks.agree(
        heads, requests, expected, onnx_model.scores(onnx_model.serialize(config, heads), requests)
    )


@pytest.mark.parametrize("mix", ["item", "request"])
def test_onnx_marks_an_invalid_request_and_refuses_uneven_columns(mix):
    ranker = odd_ranker(mix)[0]
    session = onnxruntime.InferenceSession(onnx_model.serialize(ranker.config, ranker.heads))
    request = raw_columns(samples.edge_cases(ranker.config, ranker.heads, [4]), ranker.config)
    for name, value in (
        ("pCTR", 1.01),
        ("P(like) %", -1e-9),
        ("self", -1),
        ("scores", np.inf),
        ("lambda", -np.inf),
    ):
        [scores] = session.run(None, request | {name: np.float32([0.1, value, np.nan, 0.1])})
        assert (scores == np.float32(interface.NO_SCORE)).all()
    assert session.run(None, {name: values[:0] for name, values in request.items()})[0].shape == (0,)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, request | {"pCTR": np.float32([0.1] * 3), "P(like) %": np.float32([0.1] * 5)})


def test_a_network_is_refused_by_name(exported, tmp_path):
    with pytest.raises(InputError, match="method drem_plus and the backbone mlp"):
        export(exported()[1].folder, tmp_path / "ranker.onnx")


def test_another_ending_is_refused(odd, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.onnx or \.json"):
        export(odd()[1].folder, tmp_path / "ranker.pb")


def test_an_export_that_scores_differently_replaces_nothing(odd, tmp_path, monkeypatch):
    serialize, out = onnx_model.serialize, tmp_path / "ranker.onnx"
    monkeypatch.setattr(
        onnx_model, "serialize", lambda config, heads: serialize(config, replace(heads, mix="request"))
    )
    out.write_text("earlier")
    with pytest.raises(InputError, match="was not written"):
        export(odd()[1].folder, out)
    assert out.read_text() == "earlier"
