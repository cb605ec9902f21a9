"""`drem_tf.steer`: weights for other goals and limits, from a model that is already trained."""

from drem_tf.config import Config, ConfigLike
from drem_tf.data.logs import Logs, TableLike
from drem_tf.errors import InputError
from drem_tf.evaluation import formulas
from drem_tf.io import files
from drem_tf.noise import NoiseModel
from drem_tf.serving import ServedModel, read_extra
from drem_tf.steering import Steering, TuningSet


def steer(
    model: files.Path, data: TableLike, config: ConfigLike | None = None, split: str | None = "validation"
) -> Steering:
    """Prepares a search for the task weights that serve other goals and limits, with no new training.

    It works on the default model, whose weights appear only in its last step, and needs no TensorFlow.

    Args:
        model: The folder of a run or a fit, or a SavedModel's.
        data: Logs with feedback: a path, a DataFrame or an Arrow table.
        config: Says how to read them, and what production is. By default, the model's own.
        split: The requests to use. The default suits the logs that the model was trained on. Give None to use
            all of some later logs.

    Returns:
        A `Steering`, whose `solve(weights, max_loss)` can be called any number of times.

    Example:
        >>> logs = drem_tf.simulate(1500, tasks=2)
        >>> fitted = drem_tf.fit(logs.table, logs.config, "model")
        >>> solution = drem_tf.steer(fitted.model, logs.table).solve({"pctr": 0}, max_loss={"pctr": 0.05})
        >>> solution.problem, solution.weights["pvtr"]
        (None, 1.0)
    """
    served = ServedModel(model, weights={})  # Given weights, it refuses a model that cannot be steered.
    config = served.config if config is None else Config.of(config)
    assert served.heads
    if list(config.tasks) != list(served.config.tasks) or set(served.config.inputs) - set(config.inputs):
        raise InputError(
            f"The config must have the model's inputs, in its order: {', '.join(served.config.inputs)}."
        )
    noise = NoiseModel.from_dict(read_extra(served.folder, "noise.json"))
    with Logs(data, config) as logs:
        chunks = logs.split(split) if split else logs.all()
        formulas.check_production(config, chunks)
        respelled = (served.respelled(requests)[0] for requests in chunks)
        return Steering(TuningSet(respelled, config, noise, served.heads), served.heads)
