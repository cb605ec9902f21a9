"""Runs every `>>>` example in drem_tf, in an empty folder. The names in `KNOWN` need no import there."""

import doctest
import importlib
import inspect
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import drem_tf

ROOT = Path(__file__).parents[2]
KNOWN = {"drem_tf": drem_tf, "keras": keras, "np": np, "pd": pd, "tf": tf}
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "drem_tf").rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_print_what_they_say(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    failed, attempted = doctest.testmod(importlib.import_module(name), extraglobs=KNOWN, optionflags=options)
    assert attempted and not failed


@pytest.mark.parametrize("kind", ["layers", "losses", "metrics", "ops"])
def test_help_is_complete_on_everything_public(kind):
    module = getattr(drem_tf, kind)
    for name in module.__all__:
        subject = getattr(module, name)
        assert ">>> " in subject.__doc__ and ("Returns:" in subject.__doc__ or name == "Wins"), name
        for argument in inspect.signature(subject.__init__ if name[0].isupper() else subject).parameters:
            assert argument in ("self", "args") or name == "Wins" or f"{argument}:" in subject.__doc__, name


@pytest.mark.parametrize("name", [name for name in drem_tf.__all__ if callable(getattr(drem_tf, name))])
def test_help_is_complete_on_each_entry_point(name):
    subject = getattr(drem_tf, name)
    assert ">>> " in subject.__doc__
    if inspect.isfunction(subject):
        signature = inspect.signature(subject)
        assert "Returns:" in subject.__doc__ or signature.return_annotation is None
        for argument in signature.parameters.values():
            assert f"{argument.name}:" in subject.__doc__ and argument.kind is not argument.VAR_KEYWORD
