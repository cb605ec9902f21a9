import pytest

from drem_tf import Config, InputError

PLAIN = {"data": {"request": "r"}, "tasks": {"p": {}}}


def chosen(config):
    return config.model.backbone, config.model.method


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({}, ("heads", "feedback")),
        ({"training": {"epochs": 2, "seed": 1}}, ("heads", "feedback")),
        ({"model": {"method_options": {"monotone": False}}}, ("heads", "feedback")),
        ({"model": {"method": "feedback_free"}}, ("heads", "feedback_free")),
        ({"model": {"method": "drem"}}, ("mlp", "drem")),
        ({"model": {"backbone": "emer"}}, ("emer", "drem_plus")),
        ({"model": {"method_options": {"focus": 0.1}}}, ("mlp", "drem_plus")),
        ({"model": {"backbone_options": {"units": [4]}}}, ("mlp", "drem_plus")),
        ({"training": {"learning_rate": 0.1}}, ("mlp", "drem_plus")),
    ],
)
def test_what_is_not_named_follows_from_what_is(sections, expected):
    parsed, replaced = Config.parse(PLAIN | sections), Config.parse(PLAIN).replace(**sections)
    assert chosen(parsed) == expected
    assert parsed == replaced == Config.from_json(parsed.model_dump_json()) == parsed.replace(training={})


def test_choosing_another_family_drops_the_old_ones_settings():
    network = Config.parse(
        PLAIN | {"model": {"backbone_options": {"units": [4]}}, "training": {"learning_rate": 1}}
    )
    assert network.choosing(method="feedback") == network.choosing(backbone="heads") == Config.parse(PLAIN)
    free = Config.parse(PLAIN | {"model": {"method_options": {"monotone": False}}})
    assert free.choosing(backbone="emer") == Config.parse(PLAIN | {"model": {"backbone": "emer"}})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": {"backbone": "mlp", "method": "feedback"}}, "does not go with"),
        ({"model": {"method": "feedback"}, "training": {"learning_rate": 1}}, "is for networks"),
        ({"tasks": {"p": {"max_loss": 0.01}}}, "needs a label"),
    ],
)
def test_a_senseless_choice_is_refused(sections, message):
    with pytest.raises(InputError, match=message):
        Config.parse(PLAIN | sections)
