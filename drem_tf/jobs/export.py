"""`drem export`: the default model as an ONNX or JSON file, which needs no TensorFlow."""

import logging
import os

from drem_tf import catalog
from drem_tf.errors import InputError
from drem_tf.io import files
from drem_tf.serving import ServedModel, versions
from drem_tf.serving.portable import json_model

log = logging.getLogger(__name__)


def export(model: files.Path, out: files.Path) -> None:
    """Writes the default model as one ONNX or JSON file, which scores without TensorFlow.

    The file is written only if it gives the SavedModel's scores on made-up requests, which include missing
    values, unseen categories and extreme numbers. docs/export.md describes both formats.

    Args:
        model: The folder of a fit or a run, whose latest version is taken, or a SavedModel's.
        out: A file whose name ends in .onnx or .json.

    Raises:
        InputError: The model is not of the default kind, or the export does not score as the model does.

    >>> logs = drem_tf.simulate(requests=200, tasks=2, features=False)
    >>> fitted = drem_tf.fit(logs.table, logs.config, "out", force=True)
    >>> drem_tf.export("out", "ranker.json")
    >>> [task["name"] for task in pd.read_json("ranker.json", typ="series")["tasks"]]
    ['pctr', 'pvtr']
    """
    ending = os.path.splitext(out)[1].lower()
    if ending not in (".onnx", ".json"):
        raise InputError(f"Cannot tell which format {out} is to have. Its name must end in .onnx or .json.")
    if ending == ".onnx":
        from drem_tf.serving.portable import onnx_model  # It needs the extra `onnx`.

    chosen = versions.read_config(folder := versions.find(model)).model
    if chosen.backbone != catalog.HEADS:
        raise InputError(
            f"The model in {folder} has the method {chosen.method} and the backbone {chosen.backbone}, which "
            "can be served only as a SavedModel. "
            f"The methods that can be exported are {', '.join(catalog.FEEDBACK_METHODS)}."
        )
    served = ServedModel(folder)
    assert served.heads
    if served.refused:
        log.warning("The gate refused the model in %s.", folder)

    from drem_tf.serving import checks, samples  # They import TensorFlow, which a refusal need not wait for.

    requests = samples.edge_cases(served.config, served.heads)
    expected = checks.graph_scores(served, requests)
    if ending == ".onnx":
        content = onnx_model.serialize(served.config, served.heads)
        scores = onnx_model.scores(content, requests)
    else:
        content = json_model.serialize(served.heads, requests, expected)
        scores = json_model.scores(content, served.heads, requests)
    if not checks.agree(served.heads, requests, expected, scores):
        raise InputError(f"{out} was not written, as it would not give the scores of the model in {folder}.")
    files.write(out, content, sources=[folder])
