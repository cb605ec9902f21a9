"""The `>>>` examples of the modules that need Beam or TFX."""

import doctest

import pandas as pd

import drem_tf


def run_examples(module, **names):
    known = {"drem_tf": drem_tf, "pd": pd, **names}
    failed, attempted = doctest.testmod(module, extraglobs=known, optionflags=doctest.ELLIPSIS)
    assert attempted and not failed
