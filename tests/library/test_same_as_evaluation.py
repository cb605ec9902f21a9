"""The report's NumPy metrics and the library's TensorFlow ones are the same functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drem_tf import ops
from drem_tf.evaluation.measures import ranking_metrics
from drem_tf.evaluation.position_bias import Feedback


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.sampled_from([0, 0, 1, 2.5, np.nan]), st.sampled_from([0, 1, np.nan])
        ),
        min_size=1,
        max_size=9,
    )
)
def test_ranking_metrics_are_those_of_the_keras_library_and_run_from_the_bottom_for_a_task_to_avoid(rows):
    scores, amounts, hates = np.array(rows, np.float32).T
    labels = np.stack([amounts, hates], 1)
    feedback = Feedback(
        np.arange(len(rows)), np.array([0, len(rows)]), labels * [1, -1], None, np.array([1, -1])
    )
    values, weights = ranking_metrics.measure(feedback, scores[:, None], 2)
    for k, direction in enumerate([1, -1]):
        inputs = direction * scores[None], labels[None, :, k : k + 1]
        expected = [
            x.numpy().item()
            for x in (ops.ndcg(*inputs, 2), ops.hit_rate(*inputs, 2), ops.reciprocal_rank(*inputs))
        ]
        found = [metric[0, 0, k] if weights[0, k] else np.nan for metric in values.values()]
        assert found == pytest.approx(expected, abs=1e-5, nan_ok=True)
