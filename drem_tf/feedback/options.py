"""The options of the method `feedback`."""

from dataclasses import dataclass
from typing import ClassVar

from drem_tf import catalog
from drem_tf.config import Config
from drem_tf.errors import InputError


@dataclass(frozen=True)
class Options:
    """How the heads are fitted and mixed. A config sets these under `model.method_options`.

    Args:
        monotone: Whether a higher prediction may never lower a score, or never raise it for a task to avoid.
        mix: "item" scores each item alone. "request" weighs each task by how likely its action is in the
            request, which ranks a little better but is not monotone.
        twin_share: The share of the likelihood that is taken on the perturbed twin.
        extra_variance: Added to the measured variance in the twin, as estimates from logs tend to be low.
        pair_weights: Strengths of the flip-aware pair loss to try, as multiples of the feedback's own. Each
            task takes the strongest, unless a weaker one is clearly better on the validation requests.
    """

    # Other options that are worth a try, in order. `drem compare` spends its tuning budget on them.
    trials: ClassVar[list[dict]] = [{"extra_variance": 0.15}, {"twin_share": 0.1}]

    monotone: bool = True
    mix: str = "item"
    twin_share: float = 0.5
    extra_variance: float = 0.05
    pair_weights: tuple[float, ...] = (0.02, 0.5, 10.0)

    def __post_init__(self) -> None:
        if self.mix not in ("item", "request"):
            raise InputError(f"`mix` must be 'item' or 'request'. Received: mix={self.mix!r}")
        if not len(self.pair_weights):
            raise InputError("`pair_weights` must list at least one weight. Use [0] for no pair loss.")

    @classmethod
    def of(cls, config: Config) -> "Options":
        """The config's options, or `FOR_EVALUATION` if its model is another than the default."""
        model = config.model
        if model.backbone != catalog.HEADS:
            return FOR_EVALUATION
        return catalog.create(catalog.METHODS, model.method, **model.method_options)


# Heads that only measure another model need no guarantees, and should follow the feedback alone.
FOR_EVALUATION = Options(monotone=False, pair_weights=(0.0,))
