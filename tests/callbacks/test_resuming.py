"""Training that goes on from its last checkpoint."""

import io
from pathlib import Path

import pytest
import torch

from tests.helpers import rows, without_times

pytestmark = pytest.mark.usefixtures("no_report")

RESULTS = "runs/eval/results.csv"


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
    monkeypatch.setattr("lira_pl.experiments.grid._SECONDS_PER_CHECKPOINT", 0)
    lira(f"train {common}", status=1)
    assert "Overall" in lira(f"train {common}")
    assert epochs == [*range(70), *range(69, 120)]
    frozen, trained = (float(row["nll"]) for row in rows("runs/train/results.csv"))
    assert trained == pytest.approx(float(rows(RESULTS)[1]["nll"]), rel=1e-4)
    assert trained != pytest.approx(frozen, rel=1e-3)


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
