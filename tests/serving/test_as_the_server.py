import itertools
import json
import pickle
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from importlib import resources
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

from drem_tf import serving
from drem_tf.catalog import BACKBONES
from drem_tf.io import files
from drem_tf.serving.checks import batch_like_server
from drem_tf.serving.samples import as_examples, rest_body, sample_request, with_weights

TEMPLATES = resources.files("drem_tf.serving") / "templates"


@pytest.mark.slow
def test_the_c_api_runs_every_backbone_on_a_padded_batch_and_needs_only_the_graph(exported, tmp_path):
    """On an object store, the server may find a version when only its graph is there."""
    jobs, expected = [], []
    for backbone in BACKBONES:
        ranker, served = exported(backbone, None)
        files.copy(f"{served.folder}/saved_model.pb", tmp_path / backbone / "saved_model.pb")
        folders = (
            [str(tmp_path / backbone), served.folder] if served.steerable else [str(tmp_path / backbone)]
        )
        calls = [sample_request(ranker.config, items) for items in (3, 1, 8)]
        batch, examples = batch_like_server(calls), np.append(as_examples(calls[0])["examples"], [b"\xff"])
        by_signature = {"serving_default": batch, "explain": batch, "examples": {"examples": examples}}
        if served.steerable:
            by_signature["weighted"] = with_weights(batch, ranker.config, served.heads.weight_vector)
        for folder, (name, inputs) in itertools.product(folders, by_signature.items()):
            signature = served.signatures[name]
            feeds = {tensor.name: inputs[key] for key, tensor in signature.inputs.items()}
            jobs.append((folder, feeds, [(signature.outputs["scores"].name, "float32")]))
            expected.append(served.run("serving_default", calls[0])["scores"][0])

    client = [sys.executable, Path(__file__).with_name("c_api.py")]
    finished = subprocess.run(client, input=pickle.dumps(jobs), stdout=subprocess.PIPE, check=True)
    for (scores,), alone in zip(pickle.loads(finished.stdout), expected, strict=True):
        np.testing.assert_allclose(scores[0, :3], alone, atol=1e-4)


def test_the_model_server_config_parses():
    config = text_format.Parse(
        (TEMPLATES / "models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    assert f":{config.model_config_list.config[0].base_path}:" in (TEMPLATES / "compose.yaml").read_text()


def test_no_caller_shares_a_batch_by_default_and_batching_takes_the_documented_calls():
    [service] = yaml.safe_load((TEMPLATES / "compose.yaml").read_text())["services"].values()
    assert not [option for option in service["command"] if "batching" in option]
    [most] = re.findall(
        r"calls of up to ([\d,]+) requests", (Path(__file__).parents[2] / "docs/serving.md").read_text()
    )
    settings = (TEMPLATES / "batching.config").read_text().splitlines()
    assert {
        f"max_batch_size {{ value: {most.replace(',', '')} }}",
        "pad_variable_length_inputs: true",
    } <= set(settings)


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH"
)
def test_a_real_server_answers_rest_and_grpc(exported, tmp_path):
    ranker, served = exported()
    serving.publish(served.folder, tmp_path / "serving", {})
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        grpc_port, rest_port = one.getsockname()[1], other.getsockname()[1]
    options = {
        "port": grpc_port,
        "rest_api_port": rest_port,
        "model_name": "ranker",
        "model_base_path": tmp_path / "serving",
        "enable_batching": "true",
        "batching_parameters_file": TEMPLATES / "batching.config",
    }
    request = sample_request(ranker.config, 5)
    expected = served.run("serving_default", request)["scores"][0]
    server = subprocess.Popen(["tensorflow_model_server", *(f"--{k}={v}" for k, v in options.items())])
    try:
        call = predict_pb2.PredictRequest(inputs={n: tf.make_tensor_proto(v) for n, v in request.items()})
        call.model_spec.name = "ranker"
        stub = prediction_service_pb2_grpc.PredictionServiceStub(
            grpc.insecure_channel(f"127.0.0.1:{grpc_port}")
        )
        answer = stub.Predict(call, timeout=60, wait_for_ready=True)
        np.testing.assert_allclose(tf.make_ndarray(answer.outputs["scores"])[0], expected, atol=1e-4)

        url = f"http://127.0.0.1:{rest_port}/v1/models/ranker:predict"
        with urllib.request.urlopen(url, json.dumps(rest_body(request)).encode(), timeout=30) as reply:
            (prediction,) = json.load(reply)["predictions"]
        assert prediction["valid"]
        np.testing.assert_allclose(prediction["scores"], expected, atol=0.1)  # The body is rounded.
    finally:
        server.kill()
        server.wait()
