import keras
import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from drem_tf.metrics import GAUC, MRR, NDCG, HitRate, PairAccuracy, RankStability

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(30, 8))
GRADES = RANDOM.integers(0, 4, SCORES.shape) * (RANDOM.random(SCORES.shape) < 0.3)


def test_gauc_and_ndcg_match_scikit_learn_with_ties():
    scores, clicks, some = np.round(SCORES), GRADES > 0, GRADES.any(1)
    aucs = [roc_auc_score(y, s) for y, s in zip(clicks[some], scores[some], strict=True)]
    assert float(GAUC()(clicks, scores)) == pytest.approx(np.mean(aucs))
    assert float(NDCG(3)(GRADES, scores)) == pytest.approx(ndcg_score(GRADES[some], scores[some], k=3))


@pytest.mark.slow
def test_top_of_list_metrics_match_ranx(python):
    code = f"""
        import ranx
        grades, scores = {GRADES.tolist()}, {SCORES.tolist()}
        asked = [q for q, row in enumerate(grades) if any(row)]
        qrels = {{str(q): {{str(i): g for i, g in enumerate(grades[q]) if g}} for q in asked}}
        run = {{str(q): {{str(i): s for i, s in enumerate(scores[q])}} for q in asked}}
        print(*ranx.evaluate(ranx.Qrels(qrels), ranx.Run(run), ["ndcg@3", "hit_rate@2", "mrr"]).values())
    """
    # Compiling ranx takes a minute.
    expected = map(float, python(code, NUMBA_DISABLE_JIT="1").split())
    assert [float(metric(GRADES, SCORES)) for metric in (NDCG(3), HitRate(2), MRR())] == pytest.approx(
        list(expected)
    )


def test_padding_takes_no_rank():
    assert NDCG()([[1, 0, -1]], [[-1, -2, 0]]) == 1


def test_ties_get_the_mean_of_their_orders():
    assert GAUC()([[1, 0, 0]], [[0, 0, 0]]) == 0.5
    assert float(NDCG()([[1, 0, 0]], [[0, 0, 0]])) == pytest.approx(0.7103, abs=1e-4)
    assert RankStability(1)({"labels": [[1, 0, 0, 0]], "twin_scores": [[0] * 4]}, [[0] * 4]) == 0.25


@pytest.mark.parametrize("gain_fn", ["linear", "exponential"])
def test_large_labels_do_not_overflow(gain_fn):
    assert float(NDCG(gain_fn=gain_fn)([[999, 0]], [[0, 1]])) == pytest.approx(1 / np.log2(3))


def test_nan_scores_do_not_flatter():
    assert GAUC()([[1, 0]], [[np.nan, 0]]) == 0
    assert MRR()([[1, 0]], [[np.nan, 0]]) == 0.5


def test_a_request_of_one_class_is_left_out_and_counted():
    metric = GAUC()
    assert metric([[0, 0], [1, 0]], [[1, 0], [0, 1]]) == 0
    assert metric.skipped().numpy().tolist() == [1]


def test_a_task_with_no_pairs_is_left_out_of_the_mean():
    metric = GAUC()
    assert metric([[[1, 0], [0, 0]]], [[1, 0]]) == 1
    np.testing.assert_array_equal(metric.per_task(), [1, np.nan])


def test_gauc_is_a_mean_over_requests_and_pair_accuracy_is_pooled():
    labels, scores = [[1, 0, 0], [2, 1, 0]], [[1, 0, 2], [3, 2, 1]]
    assert GAUC()(labels, scores) == 0.75
    assert float(PairAccuracy()(labels, scores)) == pytest.approx(0.8)


def test_gauc_by_user_pools_a_users_pairs_and_weighs_users_by_their_items():
    labels = [[1, 0, 0], [2, 1, 0], [1, 0, -1], [0, 0, 0]]
    scores = [[1, 0, 2], [3, 2, 1], [0, 1, 0], [1, 2, 3]]
    assert float(GAUC(num_users=4)({"labels": labels, "users": [3, 3, 0, 1]}, scores)) == pytest.approx(
        0.8 * 6 / 8
    )
    with pytest.raises(ValueError, match=r"`users`.*Received: 4"):
        GAUC(num_users=4)({"labels": labels, "users": [4, 3, 0, 1]}, scores)
    with pytest.raises(ValueError, match="key 'users'"):
        GAUC(num_users=4)(labels, scores)


@pytest.mark.parametrize("k", [0, 1.5])
def test_a_wrong_k_is_named(k):
    with pytest.raises(ValueError, match=f"k={k}"):
        NDCG(k)


@keras.saving.register_keras_serializable("tests")
def squared(labels):
    return labels**2


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize(
    "gain_fn, gains", [("linear", GRADES), ("exponential", 2**GRADES - 1), (squared, GRADES**2)]
)
def test_ndcg_takes_a_gain_function_and_no_cutoff(k, gain_fn, gains):
    config = keras.saving.serialize_keras_object(NDCG(k, gain_fn=gain_fn))
    metric, some = keras.saving.deserialize_keras_object(config), GRADES.any(1)
    found = metric(np.pad(GRADES, [(0, 0), (0, 2)], constant_values=-1), np.pad(SCORES, [(0, 0), (0, 2)]))
    assert float(found) == pytest.approx(ndcg_score(gains[some], SCORES[some], k=k))


def test_an_unknown_gain_is_named():
    with pytest.raises(ValueError, match="gain_fn='exp'"):
        NDCG(gain_fn="exp")
