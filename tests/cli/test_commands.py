import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from drem_tf.cli.main import main
from drem_tf.data.simulator import simulate

CONFIG = """
[data]
request = "request_id"
[tasks]
pctr = { label = "click" }
pvtr = { label = "view" }
[training]
epochs = 2
"""
TABLE = simulate(300, (5, 8), tasks=2, shown=None).table


def drem(*words):
    return subprocess.run([sys.executable, "-m", "drem_tf", *words], capture_output=True, text=True)


def files(folder, table=TABLE, config=CONFIG):
    parquet.write_table(table, folder / "logs.parquet")
    (folder / "config.toml").write_text(config)
    return [
        "--data",
        str(folder / "logs.parquet"),
        "--config",
        str(folder / "config.toml"),
        "--out",
        str(folder / "out"),
    ]


def changed(name, values):
    return TABLE.set_column(TABLE.column_names.index(name), name, pa.array(values))


@pytest.mark.slow
def test_from_a_csv_file_through_init_and_fit_to_scores(tmp_path):
    csv.write_csv(TABLE, data := tmp_path / "my logs.csv")
    (tmp_path / "config.toml").write_text(drem("init", "--data", data).stdout)
    fitted = drem(
        "fit",
        "--data",
        data,
        "--config",
        tmp_path / "config.toml",
        "--out",
        tmp_path,
        "--method",
        "feedback_free",
    )
    assert fitted.returncode == 0, fitted.stderr
    assert all(text in fitted.stdout for text in ("pctr", "production", "serving/1", "report.html"))
    assert all(line.split()[1] == "s" for line in fitted.stderr.splitlines())  # Only our progress.
    assert json.loads((tmp_path / "metrics.json").read_text())["config"]["model"]["method"] == "feedback_free"
    assert (tmp_path / "deploy" / "compose.yaml").exists()

    assert drem("score", "--model", tmp_path, "--data", data, "--out", tmp_path / "s.parquet").returncode == 0
    scored = parquet.read_table(tmp_path / "s.parquet")
    assert scored["item_id"].equals(TABLE["item_id"])
    assert np.corrcoef(scored["score"], TABLE["pctr"])[0, 1] > 0.3


@pytest.mark.parametrize(
    ("table", "config", "message"),
    [
        (TABLE.drop(["view"]), CONFIG, "no column 'view'"),
        (changed("pctr", 100 * TABLE["pctr"].to_numpy()), CONFIG, "outside [0, 1]"),
        (changed("request_id", np.arange(len(TABLE))), CONFIG, "request_id"),
        (TABLE, CONFIG.replace("epochs", "epoch"), "Did you mean 'epochs'"),
        (TABLE, CONFIG + '[features]\nnumeric = ["click"]', "'click' is an outcome"),
        (TABLE, CONFIG + '[model]\nmethod = "dream"', "Did you mean 'drem'"),
        (TABLE, CONFIG + "[model]\nmethod_options = { twin_shar = 1 }", "Did you mean 'twin_share'"),
        (TABLE, CONFIG + "[model]\nbackbone_options = { units = 64 }", "`units` must be a list"),
        (TABLE, CONFIG + '[model]\nbackbone = "easq"\nbackbone_options = { heads = 0 }', "`heads` must be"),
        (TABLE, CONFIG + '[model]\nmethod = "gauss_aug"\nmethod_options = { weight = "1" }', "`weight` must"),
        (TABLE, "version = 2\n" + CONFIG, "format version 2"),
        (TABLE, "[data", "not valid TOML"),
    ],
)
def test_a_mistake_gets_status_2_and_one_message(table, config, message, tmp_path, capfd):
    assert main(["fit", *files(tmp_path, table, config)]) == 2
    assert message in capfd.readouterr().err.splitlines()[-1]
    assert not list((tmp_path / "out").glob("*"))


@pytest.mark.parametrize("out", ["", "logs.parquet", "unknown://bucket/out"])
def test_an_unusable_output_folder_is_refused_before_reading(out, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["fit", *files(tmp_path), "--out", out]) == 2
    assert len(capfd.readouterr().err.splitlines()) == 1


def test_fit_keeps_out_of_a_pipelines_folder(tmp_path, capfd):
    (tmp_path / "out" / "pipeline" / "ExampleGen").mkdir(parents=True)
    assert main(["fit", *files(tmp_path)]) == 2
    assert "belongs to `drem run`" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "module", "extra"), [("run", "tensorflow_transform", "tfx"), ("noise", "apache_beam", "beam")]
)
def test_a_missing_extra_is_named(command, module, extra, tmp_path):
    words = [command, *files(tmp_path), "--out", str(tmp_path / "noise.json")]
    program = (
        f"import sys; sys.modules[{module!r}] = None; from drem_tf.cli.main import main; exit(main({words}))"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 2
    assert f'pip install "drem_tf[{extra}]"' in finished.stderr


def test_a_config_error_loads_no_heavy_library(tmp_path):
    words = ["fit", *files(tmp_path, config="[dat]")]
    program = f"import sys; from drem_tf.cli.main import main; main({words}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "drem_tf.config" in loaded
    assert not {"tensorflow", "numpy", "pyarrow", "apache_beam"} & set(loaded)


@pytest.mark.parametrize("weights", ["", "pctr", "=1", "pctr=high", "pctr=nan", "pctr=1,", "pctr=1,pctr=2"])
def test_weights_that_cannot_be_read_are_refused_with_the_options_name(weights, capfd):
    with pytest.raises(SystemExit, match="2"):
        main(["score", "--model", "m", "--data", "d", "--out", "o.csv", "--weights", weights])
    assert "argument --weights" in capfd.readouterr().err


def interrupted_in_a_query():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt as error:
        raise RuntimeError("Query interrupted") from error


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        # Not a real signal, which a process in the background would ignore.
        (lambda: signal.default_int_handler(signal.SIGINT, None), 130, "drem: Interrupted"),
        (interrupted_in_a_query, 130, "drem: Interrupted"),
        (lambda: Path("/dev/full").write_text("scores"), 2, "there is no space left"),
    ],
)
def test_ctrl_c_or_a_full_disk_gives_one_line(failure, status, message, monkeypatch, capfd):
    monkeypatch.setattr("drem_tf.cli.commands.init", lambda args, console: failure())
    assert main(["init", "--data", "logs.csv"]) == status
    [line] = capfd.readouterr().err.splitlines()
    assert message in line
