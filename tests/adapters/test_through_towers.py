"""coop, clip-lora and a user's own learner, from a bare `fit` to the commands."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.func import functional_call

from benchmarks.tower_steps import usual_loss
from lira_pl import FewShotClassifier, FewShotDataModule, FewShotModule, LiraError, create_adapter
from lira_pl.adapters import TowerAdapter, trainable
from lira_pl.encoders.towers import Towers
from tests.helpers import (
    COLOURS,
    PICTURES,
    World,
    rows,
    run,
    without_times,
    write_bank,
    write_shapes,
)
from tests.test_pretend_gpu import GPU, PretendGpu

pytestmark = pytest.mark.usefixtures("no_report")
both = pytest.mark.parametrize("method", ["coop", "clip-lora"])
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


@dataclass
class Conditional(TowerAdapter):
    """Like CoCoOp: each image shifts the context, so scoring needs the text tower."""

    epochs: int = 2

    def prepare(self, task):
        self.context = nn.Parameter(self.towers.word_vectors("a photo of"))
        self.shift = nn.Linear(task.text.shape[2], self.context.shape[1])

    def logits(self, queries):
        images = queries["original"]
        texts = [self.towers.text(self.class_names, self.context + self.shift(x)) for x in images]
        return (torch.stack(texts) @ images[:, :, None])[..., 0]


@dataclass
class Norms(TowerAdapter):
    """Like 2SFS, it tunes a norm of open_clip's own model. `way` is how it gets at that."""

    way: str = "clone"
    learning_rate: float = 0.05

    def epochs_for(self, task):
        return 3

    def prepare(self, task):
        norm = self.towers.model.visual.ln_post
        self.gain = nn.Parameter(norm.weight if self.way == "memory" else norm.weight.clone())
        if self.way == "layer":
            self.norm = norm
        if self.way == "unfreezing":
            norm.requires_grad_()
        if self.way == "hook":
            norm.register_forward_hook(lambda layer, given, x: x * self.gain)

    def encode_images(self, pixels):
        images = self.towers.normalise(pixels)
        return functional_call(self.towers.model.visual, {"ln_post.weight": self.gain}, images)


@dataclass
class OwnLoss(TowerAdapter):
    learning_rate: float = 0.05

    def prepare(self, task):
        self.context = nn.Parameter(self.towers.word_vectors("a photo of"))

    def encode_classes(self, names):
        return self.towers.text(names, self.context)

    def loss(self, batch):
        logits = batch[0]["original"] @ self.encode_classes(self.class_names).T
        return nn.functional.cross_entropy(logits, batch[1])


@pytest.fixture
def data(shapes, vit):
    return FewShotDataModule(shapes, backbone=vit, shots=3)


def trainer(*callbacks, **options):
    saves = any(isinstance(one, ModelCheckpoint) for one in callbacks)
    return Trainer(
        accelerator="cpu", callbacks=[*callbacks], enable_checkpointing=saves, **QUIET, **options
    )


def module(method, **options):
    settings = {"epochs": 4, "batch_size": 4, "learning_rate": 0.01}
    return FewShotModule(create_adapter(method, **settings), **options)


def predicted(one, data):
    return torch.cat(trainer().predict(one, datamodule=data))


def test_lora_learns_and_leaves_the_global_generator_alone(data):
    one = FewShotModule(create_adapter("clip-lora", epochs=40, learning_rate=0.02))
    before = torch.get_rng_state()
    one.adapter.fit(data.task())
    assert torch.equal(torch.get_rng_state(), before)
    assert trainer().test(one, datamodule=data, verbose=False)[0]["accuracy"] > 60


def test_coop_takes_the_steps_of_a_plain_loop(data):
    task, ours, plain = data.task(), create_adapter("coop", epochs=4), create_adapter("coop")
    ours.fit(task)
    plain.begin_training(task)
    start, pixels = plain.context.detach().clone(), plain.towers.pixels(task.raw.pictures)
    optimizer = torch.optim.SGD([plain.context], momentum=0.9, weight_decay=5e-4)
    for rate in (1e-5, 0.002, 0.001 * (1 + 0.5**0.5), 0.001):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        usual_loss(plain, pixels, task.labels).backward()
        optimizer.step()
    assert (ours.context - plain.context).norm() < 1e-3 * (plain.context - start).norm()


def test_the_schedules_are_the_published_ones():
    coop, lora = create_adapter("coop"), create_adapter("clip-lora")
    tasks = [World(10).task(shots) for shots in (1, 2, 4, 8, 16)]
    assert [coop.epochs_for(task) for task in tasks] == [50, 100, 100, 200, 200]
    assert [coop.steps_per_epoch(task) for task in tasks] == [1, 1, 1, 2, 5]
    steps = [lora.epochs_for(task) * lora.steps_per_epoch(task) for task in tasks]
    assert steps == [500, 1000, 2000, 4002, 8000]


def test_untrained_lora_is_zero_shot(data):
    task, adapter, clip = data.task(), create_adapter("clip-lora"), create_adapter("zero-shot")
    adapter.begin_training(task)
    clip.fit(task)
    (queries,) = adapter.held_out_queries(task, torch.arange(9))
    torch.testing.assert_close(adapter(queries), clip(task.as_queries), atol=1e-4, rtol=0)
    with pytest.raises(LiraError, match="cannot score features"):
        adapter(task.as_queries)


def test_coop_never_runs_the_image_tower_or_decodes(data, monkeypatch):
    for name in ("image", "pixels"):
        monkeypatch.delattr(Towers, name)
    assert predicted(module("coop"), data).shape == (9, 3)


class Stop(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            raise InterruptedError


@both
def test_a_checkpoint_is_small_and_plain_and_resumes_exactly(method, data):
    whole, resumed = module(method), module(method)
    trainer(max_epochs=4).fit(whole, datamodule=data)
    with pytest.raises(InterruptedError):
        trainer(Stop(), ModelCheckpoint(".", "cut"), max_epochs=4).fit(
            module(method), datamodule=data
        )
    finishing = trainer(max_epochs=4)
    finishing.fit(resumed, datamodule=data, ckpt_path="cut.ckpt", weights_only=True)
    finishing.save_checkpoint("end.ckpt")
    assert resumed.history == whole.history

    state = torch.load("end.ckpt", weights_only=True)["state_dict"]
    kept = {name for name, tensor in state.items() if tensor.is_floating_point()}
    assert kept == {*dict(whole.named_parameters()), "adapter.class_weights"}
    expected = predicted(whole, data)
    assert torch.equal(predicted(FewShotModule.load_from_checkpoint("end.ckpt"), data), expected)
    assert torch.equal(predicted(module(method), data), expected)  # It trains itself.


@both
def test_validating_between_epochs_sees_each_and_changes_nothing(method, vit, tmp_path):
    data = FewShotDataModule(write_shapes(tmp_path / "val", val=2), backbone=vit, shots=3)
    seen, watched = [], module(method)

    class Watch(Callback):
        def on_validation_end(self, trainer, module):
            seen.append(module.results["nll"])

    trainer(Watch(), max_epochs=4).fit(watched, datamodule=data)
    assert len(set(seen)) == 5  # With Lightning's check before the first.
    assert torch.equal(predicted(watched, data), predicted(module(method), data))


def test_a_loss_of_ones_own_leaves_no_stale_classes_after_a_checkpoint(data):
    one = FewShotModule(OwnLoss())
    trainer(ModelCheckpoint(".", "last"), max_epochs=4).fit(one, datamodule=data)
    queries, _ = data.sampler.labelled("test")
    direct, saved = one(queries), FewShotModule.load_from_checkpoint("last.ckpt")(queries)
    torch.testing.assert_close(direct.softmax(1), predicted(one, data))
    torch.testing.assert_close(saved, direct)


@pytest.mark.parametrize("way", ["memory", "layer", "unfreezing", "hook"])
def test_no_episode_can_change_the_model_that_the_next_one_gets(way, data):
    expected = predicted(FewShotModule(Norms()), data)
    with pytest.raises(LiraError, match="every episode shares"):
        Norms(way=way).fit(data.task())
    assert torch.equal(predicted(FewShotModule(Norms()), data), expected)


def test_train_follows_a_users_own_schedule(lira, shapes, vit):
    lira(f"train --data shapes --methods {__name__}.Norms --shots 1 --seeds 1 --backbone", vit)
    (checkpoint,) = Path("runs/train").rglob("last.ckpt")
    assert len(FewShotModule.load_from_checkpoint(checkpoint).history) == 3


@both
def test_mixed_precision(method, data):
    exact, mixed = module(method), module(method)
    trainer(max_epochs=4).fit(exact, datamodule=data)
    rounding = trainer(max_epochs=4, precision="bf16-mixed")
    rounding.fit(mixed, datamodule=data)
    assert mixed.history != exact.history
    assert mixed.history[0]["loss"] == pytest.approx(exact.history[0]["loss"], rel=0.05)
    assert torch.equal(torch.cat(rounding.predict(mixed, datamodule=data)), predicted(mixed, data))


TWO_PROCESSES = """
import sys, torch
from lightning.pytorch import Trainer
from lira_pl import FewShotDataModule, FewShotModule
if __name__ == "__main__":
    data = FewShotDataModule("shapes", backbone=sys.argv[1], shots=3)
    module = FewShotModule("clip-lora", {"dropout": 0, "batch_size": 4}, whole_epoch_steps=True)
    options = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
    if sys.argv[2] == "ddp_spawn":  # What an earlier training leaves must be pickled too.
        Trainer(max_epochs=1, **options).fit(module, datamodule=data)
    trainer = Trainer(devices=2, strategy=sys.argv[2], max_epochs=3, **options)
    trainer.fit(module, datamodule=data)
    if sys.argv[2] == "ddp_spawn":  # Each call's workers take many seconds to start.
        trainer = Trainer(**options)
    torch.save([module.history, torch.cat(trainer.predict(module, datamodule=data))], "two.pt")
"""


@pytest.mark.parametrize("strategy", ["ddp_fork", "ddp_spawn"])
def test_two_processes_share_each_batch_and_reach_the_result_of_one(strategy, data, vit):
    """The batches have 4, 4 and 1 images, so a process is also left without any."""
    Path("two.py").write_text(TWO_PROCESSES)
    run(sys.executable, "two.py", vit, strategy)
    history, probabilities = torch.load("two.pt")
    one = FewShotModule("clip-lora", {"dropout": 0, "batch_size": 4})
    trainer(max_epochs=3).fit(one, datamodule=data)
    assert history == [pytest.approx(epoch, rel=1e-4) for epoch in one.history]
    torch.testing.assert_close(probabilities, predicted(one, data), atol=1e-4, rtol=0)


@both
def test_it_keeps_to_the_gpu(method, data):
    task, adapter = data.task(), create_adapter(method, epochs=1)
    with PretendGpu():
        adapter.fit(task := task.to(GPU))
        (queries,) = adapter.held_out_queries(task, torch.arange(2, device=GPU))
        assert adapter(queries).device == GPU


def test_train_and_eval_agree_under_the_protocols(lira, shapes, vit):
    write_shapes(Path("shifted"), train=20, test=4, colours={"blue": "navy", "red": "pink"})
    flags = "--data shapes --test-data shifted --methods coop:epochs=2 clip-lora:epochs=2 --seeds 1"
    flags += " --shots 3 --imbalance 2 --label-noise 0.3 --calibrators temperature --coverage 0.8"
    printed = lira(f"train {flags} --backbone", vit)
    lira(f"eval {flags} --backbone", vit)
    assert "shapes: clip-lora will take about" in printed
    trained = without_times("runs/train/results.csv")
    assert trained == without_times("runs/eval/results.csv")
    assert sorted(row["test_dataset"] for row in trained) == ["shapes"] * 2 + ["shifted"] * 2
    assert all(row["set80_size"] for row in trained)


def test_an_interrupted_train_resumes_to_the_same_results(lira, shapes, vit, monkeypatch):
    command = (
        f"train --data shapes --methods clip-lora:epochs=4 --shots 2 --seeds 1 --backbone {vit}"
    )
    lira(command, "--out", "whole")
    ran, run_epoch = [], trainable.Training.run_epoch

    def stopping_once(training, epoch, *others):
        ran.append(epoch)
        if ran == [0, 1, 2]:
            raise LiraError("Stopped.")
        return run_epoch(training, epoch, *others)

    monkeypatch.setattr(trainable.Training, "run_epoch", stopping_once)
    monkeypatch.setattr("lira_pl.experiments.grid._SECONDS_PER_CHECKPOINT", 0)
    lira(command, status=1)
    lira(command)
    assert ran == [0, 1, 2, 2, 3]
    assert without_times("runs/train/results.csv") == without_times("whole/results.csv")


def test_train_takes_the_epochs_from_the_shots(lira, shapes, vit):
    lira("train --data shapes --methods coop --shots 1 --seeds 1 --backbone", vit)
    (checkpoint,) = Path("runs/train").rglob("last.ckpt")
    assert len(FewShotModule.load_from_checkpoint(checkpoint).history) == 50
    assert [row["variant"] for row in rows("runs/train/results.csv")] == [""]


@pytest.mark.parametrize("method", ["coop", "clip-lora", Conditional])
def test_what_was_learned_carries_to_new_names(method, vit, tmp_path):
    folder = write_shapes(tmp_path / "five", colours=COLOURS | {"sea": "teal", "wet_sand": "tan"})
    data = FewShotDataModule(folder, backbone=vit, shots=2, base_to_new=True)
    one = module(method) if isinstance(method, str) else FewShotModule(method())
    base, new = map(torch.cat, trainer().predict(one, datamodule=data))
    assert (base.shape, one.adapter.class_names) == ((9, 3), [*COLOURS])
    assert not data.task().raw.new_class_names

    (queries, _), items = data.sampler.labelled("test", 1), data.sampler.query_sets["test"][1].items
    one.adapter.class_names, one.adapter.class_weights = ["sea", "wet sand"], torch.zeros(2, 32)
    one.adapter.attach(one.adapter.towers)
    with torch.no_grad():
        logits = one.adapter({**queries, "pixels": one.adapter.towers.pixels(items.pictures)})
    torch.testing.assert_close(new, logits.softmax(1))
    _, zero_shot = trainer().predict(FewShotModule("zero-shot"), datamodule=data)
    assert not torch.allclose(new, torch.cat(zero_shot), atol=1e-3)


def test_a_bank_has_no_pixels(lira, shapes, vit, bank):
    lira("embed --data shapes --out own.npz --backbone", vit)
    flags = "--shots 2 --seeds 1 --methods"
    for data in ("own.npz", "shapes --test-data own.npz"):
        printed = lira(f"train --data {data} {flags} clip-lora --backbone", vit, status=1)
        assert "A bank has no pixels" in printed
    assert "no pixels and no backbone" in lira(f"eval --data toy.npz {flags} coop", status=1)
    with pytest.raises(LiraError, match="A bank has no pixels"):
        predicted(module("clip-lora"), FewShotDataModule("own.npz"))
    of_images = predicted(module("coop"), FewShotDataModule(shapes, backbone=vit))
    torch.testing.assert_close(predicted(module("coop"), FewShotDataModule("own.npz")), of_images)


def test_a_bank_that_names_a_backbone_loads_it_only_for_a_method_that_needs_it(vit):
    data = FewShotDataModule(write_bank(Path("named.npz"), backbone="no such model"))
    assert predicted(FewShotModule("gda"), data).shape == (100, 4)
    with pytest.raises(LiraError, match="Unknown backbone"):
        predicted(module("coop"), data)
    with pytest.raises(LiraError, match="48 wide"):
        predicted(module("coop"), FewShotDataModule(write_bank(Path("x.npz"), backbone=str(vit))))


def test_a_saved_coop_needs_no_text_tower(lira, shapes, vit, monkeypatch):
    lira("adapt --data shapes --method coop:epochs=2 --precision float32 --backbone", vit)
    assert Path("model.safetensors").stat().st_size < 20_000
    fitted = FewShotClassifier("coop:epochs=2", backbone=str(vit), precision="float32")
    expected = fitted.fit_dataset("shapes").predict_proba("shapes/test")
    monkeypatch.delattr(Towers, "text")
    loaded = FewShotClassifier.load("model.safetensors")
    np.testing.assert_allclose(loaded.predict_proba("shapes/test"), expected, atol=1e-5)
    lira("export model.safetensors")


def test_coop_tells_unnamed_classes_apart(vit):
    images = [picture.source for picture in PICTURES]
    fitted = FewShotClassifier("coop:epochs=2", backbone=str(vit)).fit(images, [0, 1, 2] * 3)
    assert fitted.predict_proba(images).std(1).min() > 1e-4


def test_a_classifier_refuses_what_its_file_could_not_score(lira, shapes, vit):
    printed = lira("adapt --data shapes --method clip-lora --backbone", vit, status=1)
    assert "changes the image tower" in printed
    with pytest.raises(LiraError, match="runs the backbone in order to score"):
        FewShotClassifier(f"{__name__}.Conditional", backbone=str(vit)).fit_dataset("shapes")


def test_a_long_training_says_how_long_once(data, monkeypatch, caplog):
    ticks = iter(range(0, 10**6, 30))
    monkeypatch.setattr(trainable, "perf_counter", lambda: next(ticks))
    create_adapter("coop", epochs=23).fit(data.task())
    assert caplog.messages == ["Coop has 20 steps to go, which will take about 10 minutes."]


def test_the_forecast_counts_every_image_that_the_tower_will_see(lira, vit, monkeypatch):
    """The clock ticks a minute an image. The last batch is short, and the folds are smaller."""
    write_shapes(Path("shapes"), val=5)
    seen, image = [], Towers.image

    def counting(towers, pixels, inserts):
        seen.append(len(pixels))
        return image(towers, pixels, inserts)

    monkeypatch.setattr(Towers, "image", counting)
    monkeypatch.setattr("lira_pl.experiments.forecast.clock", lambda: 60 * sum(seen))
    flags = "--methods clip-lora:epochs=2,batch_size=4 --shots 3 --seeds 1 --objective nll"
    printed = lira(f"eval --data shapes {flags} --coverage 0.5 --backbone", vit)
    trained, validated, tested = 2 * (9 + 3 * 6), 15, 9
    assert f"will take about {trained + validated + tested} minutes" in printed


def test_an_unfit_backbone_is_refused_before_the_test_images_are_encoded(lira, shapes, resnet):
    command = "eval --data shapes --methods clip-lora --shots 1 --seeds 1 --cache cache --backbone"
    assert "plain vision transformer" in lira(command, resnet, status=1)
    assert sum(len(np.load(shard)["keys"]) for shard in Path("cache/images").rglob("*.npz")) == 3
