"""A SavedModel whose graph file alone is a whole model.

TensorFlow's loader, which TF Serving calls, restores no checkpoint if the checkpoint's index is missing, and
then runs the model's initialiser. Here that initialiser also assigns the weights, from constants.
"""

import os

import tensorflow as tf

from drem_tf.io import files
from drem_tf.serving import graphs, versions


def embed_weights(folder: str) -> None:
    """Rewrites the graph of the local SavedModel in `folder`. Its checkpoint stays, and is still valid."""
    model = graphs.read(folder)
    [meta_graph] = model.meta_graphs
    session, _ = graphs.load(folder)
    with session, session.graph.as_default() as graph:
        variables = [op for op in graph.get_operations() if op.type == "VarHandleOp"]
        weights = session.run(
            [
                tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype"))
                for op in variables
            ]
        )
        known = len(graph.get_operations())
        with tf.name_scope("embedded_weights"):
            assignments = [
                tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=value).name
                for op, value in zip(variables, weights, strict=True)
            ]
        meta_graph.graph_def.node.extend(op.node_def for op in graph.get_operations()[known:])

    [initialiser] = meta_graph.signature_def["__saved_model_init_op"].outputs.values()
    [node] = (node for node in meta_graph.graph_def.node if node.name == initialiser.name)
    node.input.extend(f"^{name}" for name in assignments)
    files.write(os.path.join(folder, versions.GRAPH), model.SerializeToString())
    files.remove(os.path.join(folder, "fingerprint.pb"))  # It was that of the graph before.
