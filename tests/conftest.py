import os
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kuairand():
    """The folder that holds kuairand_scored.parquet, kuairand.toml and kuairand_pure/."""
    folder = Path(os.environ.get("DREM_KUAIRAND", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "kuairand_scored.parquet").exists():
        pytest.skip("the KuaiRand table is not distributed with the source; set DREM_KUAIRAND to its folder")
    return folder
