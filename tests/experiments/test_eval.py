import io
import shutil
import signal
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from scipy import stats

from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.report.rows import COLUMNS
from tests.helpers import REPOSITORY, picture, rows, run, without_times, write_bank

pytestmark = pytest.mark.usefixtures("no_report")
RESULTS = "runs/eval/results.csv"


def test_result_files(lira, bank):
    printed = lira("eval --methods zero-shot lira --shots 1 4 --save-predictions --data", bank)
    results, predictions = rows(RESULTS), rows("runs/eval/predictions.csv")
    assert list(results[0]) == COLUMNS
    assert (len(results), len(predictions)) == (12, 1200)
    assert list(predictions[0]) == [
        "dataset",
        "backbone",
        "method",
        "shots",
        "seed",
        "item",
        "label",
        "predicted",
        "confidence",
    ]
    last = predictions[-100:]
    assert float(results[-1]["accuracy"]) == sum(row["label"] == row["predicted"] for row in last)
    assert [row["item"] for row in last] == [str(row) for row in range(100)]
    accuracies, summary = (
        [float(row["accuracy"]) for row in results[-3:]],
        rows("runs/eval/summary.csv")[-1],
    )
    assert float(summary["accuracy"]) == pytest.approx(np.mean(accuracies))
    assert float(summary["accuracy_se"]) == pytest.approx(stats.sem(accuracies))
    assert f"{np.mean(accuracies):.1f} ± " in printed


def test_a_rerun_skips_and_a_change_neither_reuses_nor_destroys(lira, bank):
    command = "eval --shots 2 --seeds 1 --data toy.npz --methods"
    lira(command, "lira")
    first = rows(RESULTS)
    lira(command, "lira")
    assert rows(RESULTS) == first  # The times too.
    lira(command, "lira:kappa0=1")
    write_bank(bank, train=9)
    shutil.rmtree("runs/eval/episodes")
    lira(command, "lira")
    results = rows(RESULTS)
    assert results[:1] == first
    assert [row["variant"] for row in results] == ["", "kappa0=1", ""]
    assert len({row["config_hash"] for row in results}) == len(rows("runs/eval/summary.csv")) == 3


def test_an_edited_image_is_a_new_setting(lira, shapes, vit):
    for index in (30, 31):
        picture("red", index).save(shapes / "train/red/red0.png")
        lira("eval --shots 4 --seeds 1 --methods lira --data", shapes, "--backbone", vit)
    assert len(rows(RESULTS)) == 2


def test_run_yaml_repeats_the_run_from_anywhere(lira, shapes, vit, monkeypatch, tmp_path):
    lira(
        "eval --data shapes --methods lira:alpha=2 clap:epochs=3 --views 1 --backbone",
        vit,
        "--template",
        "a {}",
        "the {}",
    )
    recorded = yaml.safe_load(Path("runs/eval/run.yaml").read_text())["record"]
    assert {"weights", "templates", "split", "precision"} < set(recorded["datasets"][0])
    monkeypatch.chdir(shapes / "test")
    lira("eval --out", tmp_path / "again", "--config", tmp_path / "runs/eval/run.yaml")
    assert without_times(tmp_path / "again/results.csv") == without_times(tmp_path / RESULTS)


def test_a_flag_beats_the_config_wherever_it_stands(lira, bank):
    sweep = {"name": "lira", "sweep": {"kappa0": ["1e-2", 1], "alpha": [0, 1]}}
    Path("c.yaml").write_text(
        yaml.safe_dump({"data": str(bank), "shots": 4, "seeds": 7, "methods": [sweep]})
    )
    lira("eval --shots 2 --config c.yaml")
    results = rows(RESULTS)
    assert {(row["shots"], row["seed"]) for row in results} == {("2", "7")}
    assert len({row["variant"] for row in results}) == 4


def test_images_and_their_bank_give_the_same_results(lira, shapes, vit):
    lira("embed --views 2 --out shapes.npz --data shapes --backbone", vit)
    lira("eval --views 2 --out images --data shapes --backbone", vit)
    lira("eval --out bank --data shapes.npz")
    assert [row["nll"] for row in rows("bank/results.csv")] == [
        row["nll"] for row in rows("images/results.csv")
    ]
    assert "it has 2" in lira("eval --protocol clap --data shapes.npz", status=1)
    assert "not of RN50" in lira("eval --backbone RN50 --data shapes.npz", status=1)


def test_only_the_images_that_episodes_need_are_encoded(lira, shapes, vit):
    lira("eval --shots 1 2 --seeds 1 --cache cache --data shapes --backbone", vit)
    assert (
        sum(len(np.load(shard)["keys"]) for shard in Path("cache/images").rglob("*.npz")) == 6 + 9
    )


def test_a_second_run_loads_no_model_and_decodes_no_image(lira, shapes, vit):
    lira("eval --data shapes --backbone", vit)
    script = (
        "import sys, PIL.Image; PIL.Image.open = None; from lira_pl.cli import main; "
        "assert main(sys.argv[1:]) == 0; assert 'open_clip' not in sys.modules"
    )
    run(
        sys.executable,
        "-c",
        script,
        "eval",
        "--data",
        shapes,
        "--backbone",
        vit,
        "--out",
        "again",
        "--wandb",
        "disabled",
    )
    assert Path("again/report.html").exists()


def test_unreadable_images_are_all_listed_or_skipped(lira, shapes, vit):
    for name in ("train/red/red0.png", "test/red/red4.png", "test/blue/blue4.png"):
        (shapes / name).write_bytes(name.encode())
    command = "eval --shots 4 --seeds 1 --methods lira --cache cache --data shapes --backbone"
    printed = lira(command, vit, status=1)
    assert all(
        name in printed for name in ("red0.png", "red4.png", "blue4.png", "--skip-unreadable")
    )
    assert list(Path("cache/images").rglob("*.npz"))
    printed = lira(command, vit, "--skip-unreadable")
    assert "Skipped 3" in printed
    assert "red (3)" in printed
    assert [(row["n_support"], row["n_test"]) for row in rows(RESULTS)] == [("11", "7")]


def test_tuning_reads_the_validation_split_and_never_a_test_label(lira, bank):
    command = "eval --tuning validation --methods lira tip --shots 4 --seeds 1 --save-predictions --data toy.npz --out"
    lira(command, "before")
    assert [row["tuning"] for row in rows("before/results.csv")] == ["none", "validation"]
    write_bank(bank, test_labels=np.zeros(100, int))
    lira(command, "after")
    assert [r["confidence"] for r in rows("after/predictions.csv")] == [
        r["confidence"] for r in rows("before/predictions.csv")
    ]
    write_bank(bank, val_features=None)
    assert "has none" in lira(command, "without", status=1)


def test_fine_tuning_under_the_trainer_equals_the_plain_fit_and_resumes(lira, bank, monkeypatch):
    from lira_pl.modules.few_shot import FewShotModule

    common = "--methods lira lira-f:epochs=120,batch_size=10 --shots 4 --seeds 1 --data toy.npz"
    lira(f"eval {common}")
    epochs, original = [], FewShotModule.on_train_epoch_end

    def stop_once(module):
        epochs.append(module.current_epoch)
        if len(epochs) == 70:
            raise OSError("stopped")
        original(module)

    monkeypatch.setattr(FewShotModule, "on_train_epoch_end", stop_once)
    lira(f"train {common}", status=1)
    assert "Overall" in lira(f"train {common}")
    assert epochs == [*range(70), *range(50, 120)]
    frozen, trained = (float(row["nll"]) for row in rows("runs/train/results.csv"))
    assert trained == pytest.approx(float(rows(RESULTS)[1]["nll"]), rel=1e-4)
    assert trained != pytest.approx(frozen, rel=1e-3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval --data nowhere", "not a file or a folder"),
        ("eval --data eurosat", "2750/"),
        ("eval --data toy.npz --methods lyra", "Unknown method"),
        ("eval --data toy.npz --methods lira:kappa=1", "kappa0"),
        ("eval --data toy.npz --methods lira:kappa0=-1", "greater than 0"),
        ("eval --data toy.npz --methods no.Such", "Could not import"),
        ("eval --data toy.npz --methods tip++", "--encoder-adapter"),
        (
            "eval --data toy.npz --methods tip:alpha=1 --tuning validation",
            "would replace tip's alpha",
        ),
        ("eval --data toy.npz --precision float16", "encoded in float32"),
        ("eval --data toy.npz --shots 0", "--shots is '0'"),
        ("eval --data toy.npz --shots 1,2", "valid integer"),
        ("eval --data toy.npz --out toy.npz", "Cannot write"),
        ("eval --data toy.npz --out .", "not written by lira-pl"),
        ("eval --data shapes --cache shapes/cache", "inside the dataset"),
        ("eval --config typo.yaml", "Did you mean 'shots'"),
        ("eval --config missing.yaml", "experiments/paper.yaml"),
        ("embed --data shapes", "--out is required"),
        ("report shapes", "holds no results"),
        ("calibrate --data toy.npz --methods clap", "no constants"),
    ],
)
def test_a_mistake_gets_one_message(lira, bank, shapes, command, message):
    Path("typo.yaml").write_text("shot: 1")
    Path("results.csv").write_text("my,own\n1,2\n")
    printed = lira(command, status=1)
    assert message in printed
    assert printed.count("error:") == 1
    assert Path("results.csv").read_text() == "my,own\n1,2\n"


@pytest.mark.parametrize("script", ["eval.py", "train.py"])
def test_help_does_not_import_torch(script):
    printed = run(sys.executable, "-X", "importtime", REPOSITORY / script, "--help")
    assert "--shots" in printed
    assert "torch" not in printed.replace("torchrun", "")


def test_train_starts_afresh_from_a_damaged_checkpoint(lira, bank):
    command = "train --data toy.npz --methods lira-f:epochs=3 --shots 2 --seeds 1"
    lira(command)
    expected, [file] = without_times("runs/train/results.csv"), Path().rglob("last.ckpt")
    whole = file.read_bytes()
    released = io.BytesIO()
    torch.save({"state_dict": {"delta": torch.zeros(3)}, "history": []}, released)
    flipped = whole[:2000] + bytes(200) + whole[2200:]
    for damaged in (whole[:-99], flipped, released.getvalue()):
        file.write_bytes(damaged)
        next(Path().rglob("shots2-seed1.json")).unlink()
        assert "training starts again" in lira(command)
        assert without_times("runs/train/results.csv") == expected


def test_a_stray_slurm_checkpoint_is_never_loaded(lira, bank, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    Path("hpc_ckpt_1.ckpt").write_text("someone else's")
    lira("train --data toy.npz --methods lira-f:epochs=3 --shots 2 --seeds 1")
    assert len(rows("runs/train/results.csv")) == 1


def test_force_runs_finished_episodes_again(lira, bank, monkeypatch):
    command = "eval --data toy.npz --methods zero-shot --shots 1 --seeds 1"
    lira(command, "--save-predictions")
    logits = ZeroShot.logits
    monkeypatch.setattr(ZeroShot, "logits", lambda self, queries: -logits(self, queries))
    lira(command)
    [before] = rows(RESULTS)
    lira(command, "--force")
    [after] = rows(RESULTS)
    assert float(after["accuracy"]) < float(before["accuracy"])
    assert not list(Path().rglob("*.predictions.csv"))
    assert not yaml.safe_load(Path("runs/eval/run.yaml").read_text())["force"]


def test_a_run_repeats_into_its_own_folder_but_replaces_nothing_else(lira, bank):
    lira("eval --data toy.npz --methods lira --shots 1 --seeds 1")
    assert "finished already" in lira("eval --config runs/eval/run.yaml")
    for name in ("summary.csv", "run.yaml", "report.html", "predictions.csv", "tables.md"):
        mine = Path(name.replace(".", "-"), name)
        mine.parent.mkdir()
        mine.write_text("shots: 1\n")
        assert name in lira("train --data toy.npz --out", mine.parent, status=1)
        assert [path.read_text() for path in mine.parent.iterdir()] == ["shots: 1\n"]


def test_a_config_is_never_misread_and_a_huge_sweep_is_refused(lira, bank):
    command, values = "eval --data toy.npz --seeds 1 --config c.yaml", list(range(1, 61))
    sweep = dict.fromkeys(["kappa0", "alpha0", "beta0", "alpha"], values)
    for text, message in (
        ("shots: yes", "--shots"),
        ("shots: true", "--shots"),
        ("shots: [010]", "has 10 training images"),
        ("shots: 1000000000", "less than or equal"),
        (yaml.safe_dump({"methods": [{"name": "lira", "sweep": sweep}]}), "12,960,000 points"),
    ):
        Path("c.yaml").write_text(text)
        assert message in lira(command, status=1)


def test_train_does_not_take_over_what_eval_fitted(lira, bank):
    for command in ("eval", "train"):
        lira(
            command,
            *[
                "--data",
                "toy.npz",
                "--methods",
                "lira-f:epochs=3",
                "--shots",
                "2",
                "--seeds",
                "1",
                "--out",
                "both",
            ],
        )
    assert len(list(Path("both").rglob("last.ckpt"))) == 1


def test_predictions_name_the_images_where_they_are_now(lira, shapes, vit):
    command = "eval --save-predictions --methods lira --shots 1 --seeds 1 --backbone"
    lira(command, vit, "--data", "shapes")
    lira(command, vit, "--data", shutil.copytree(shapes, "moved/shapes"))
    assert len(rows(RESULTS)) == 1
    assert all(row["item"].startswith("moved") for row in rows("runs/eval/predictions.csv"))


def test_logits_of_the_wrong_shape_are_refused(lira, bank, monkeypatch):
    monkeypatch.setattr(ZeroShot, "logits", lambda self, queries: queries["original"])
    assert "of shape [100, 48]" in lira("eval --data toy.npz --methods zero-shot", status=1)


def test_sigterm_during_an_episode_is_not_a_success(lira, bank, monkeypatch):
    monkeypatch.setattr(ZeroShot, "logits", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "Terminated" in lira("eval --data toy.npz --methods zero-shot", status=143)


def test_finished_episodes_do_not_pile_up_in_memory(lira, bank, monkeypatch):
    adapters, alive, fit = weakref.WeakSet(), [], ZeroShot.fit

    def counted(self, task):
        alive.append(len(adapters))
        adapters.add(self)
        fit(self, task)

    monkeypatch.setattr(ZeroShot, "fit", counted)
    monkeypatch.setattr("lira_pl.experiments.grid._SECONDS_PER_COLLECTION", 0)
    lira("eval --data toy.npz --methods zero-shot")
    assert len(alive) == 12
    assert max(alive) <= 1


def test_ctrl_c_during_an_episode_says_so(lira, bank, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ZeroShot, "logits", interrupt)
    assert "Interrupted" in lira("eval --data toy.npz --methods zero-shot", status=130)
