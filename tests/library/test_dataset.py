import numpy as np
import pandas as pd
import pytest

from drem_tf import Config, InputError, NoiseModel, make_dataset

FRAME = pd.DataFrame(
    {
        "request": list("abacbbbb"),
        "p": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, None, 0.8],
        "raw": [-1.0, 2, 3, 4, 5, 6, 7, 8],
        "click": [1, 0, 0, 1, None, 0, 1, 0],
        "tab": list("xyxyxyxy"),
        "age": range(8),
    }
)
CONFIG = Config.parse(
    {
        "data": {"request": "request"},
        "tasks": {"p": {"label": "click"}, "raw": {"kind": "logit"}},
        "features": {"categorical": ["tab"], "numeric": ["age"]},
    }
)


def test_each_row_comes_once_with_its_own_values():
    dataset = make_dataset(FRAME, CONFIG, NoiseModel.given({"raw": 0.5, "p": 0.25}), target="labels")
    batches = list(dataset.as_numpy_iterator())
    assert len(dataset) == len(batches) == 2
    ages = []
    for x, y in batches:
        real = x["mask"]
        rows = FRAME.iloc[x["age"][real].astype(int)]
        np.testing.assert_allclose(x["pxtrs"][real], rows[["p", "raw"]], rtol=1e-6)
        np.testing.assert_array_equal(y[real][:, 0], rows.click)
        assert x["tab"][real].astype(str).tolist() == rows.tab.tolist()
        assert (x["variance"][real] == [0.25, 0.5]).all()
        np.testing.assert_array_equal(x["pxtrs"][~real], [[-1, np.nan]] * (~real).sum())
        assert np.isnan(y[~real]).all()
        ages += [sorted(age[mask]) for age, mask in zip(x["age"], real, strict=True)]
    assert sorted(ages) == [[0, 2], [1, 4, 5, 6, 7], [3]]


def test_a_seed_fixes_the_order_which_changes_each_epoch():
    def orders():
        dataset = make_dataset(FRAME, CONFIG, batch_size=1, seed=3)
        return [tuple(int(x["mask"].sum()) for x, _ in dataset.as_numpy_iterator()) for _ in range(4)]

    assert orders() == orders()
    assert len(set(orders())) > 1


def test_mistakes_are_named():
    with pytest.raises(InputError, match=r"No pairs exist.*'request'"):
        make_dataset(FRAME.assign(request=range(8)), CONFIG)
    with pytest.raises(InputError, match="'mask' is a key"):
        make_dataset(FRAME.assign(mask=1), CONFIG.replace(features={"numeric": ["mask"]}))
    with pytest.raises(InputError, match="target='clicks'"):
        make_dataset(FRAME, CONFIG, target="clicks")
