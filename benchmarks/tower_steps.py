"""A training step of coop and clip-lora, beside the usual loop over open_clip's whole towers.

    python -m benchmarks.tower_steps --data eurosat --root DATA

Both sides find the gradients of one batch. Times are of the processor, so a busy machine matters
less. The usual loop is given its pixels, and ours decodes and crops them within the step.
"""

import argparse
import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

from benchmarks.timing import processor
from lira_pl import FewShotDataModule, create_adapter

BACKBONES = {"coop": "RN50", "clip-lora": "ViT-B-16"}


def usual_loss(adapter, pixels, labels):
    """The loss of either method's parameters, from open_clip's model on full-length prompts."""
    towers, names = adapter.towers, adapter.class_names
    model, images = towers.model, towers._checkpoint.preprocessing.normalise(pixels)
    text = getattr(model, "text", model)
    with ExitStack() as changes:
        if hasattr(adapter, "context"):
            tokens = towers.tokenize([f"{'x ' * len(adapter.context)}{name}." for name in names])
            start = int(text.attn_mask is not None)  # Only CLIP's tokenizer has a start token.
            hook = partial(_with_context, adapter.context, start)
            changes.enter_context(text.token_embedding.register_forward_hook(hook))
        else:
            tokens = towers.tokenize([adapter.template.format(name) for name in names])
            for tower, updates in ((model.visual, "image_updates"), (text, "text_updates")):
                blocks = tower.transformer.resblocks[adapter.frozen_blocks :]
                for block, update in zip(blocks, getattr(adapter, updates), strict=True):
                    attention = partial(_attention_with_lora, block.attn, update)
                    changes.enter_context(patch.object(block, "attention", attention))
        cosines = F.normalize(model.encode_image(images)) @ F.normalize(model.encode_text(tokens)).T
    return F.cross_entropy(adapter.logit_scale * cosines, labels)


def _with_context(context, start, layer, given, words):
    shared = context.expand(len(words), -1, -1)
    return torch.cat([words[:, :start], shared, words[:, start + len(context) :]], 1)


def _attention_with_lora(layer, update, q_x, attn_mask=None, **_):
    dropped = F.dropout(q_x, update.dropout, update.training)
    parts = zip(
        layer.in_proj_weight.chunk(3), layer.in_proj_bias.chunk(3), update.a, update.b, strict=True
    )
    qkv = [F.linear(q_x, w, bias) + dropped @ a.T * update.scale @ b.T for w, bias, a, b in parts]
    q, k, v = (x.unflatten(2, (layer.num_heads, -1)).transpose(1, 2) for x in qkv)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=attn_mask is not None)
    return layer.out_proj(mixed.transpose(1, 2).flatten(2))


def gradients(adapter, loss):
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss, [*adapter.parameters()])])


def compare(method, data, rounds):
    task, adapter = data.task(), create_adapter(method)
    training = adapter.begin_training(task)
    for name, parameter in adapter.named_parameters():
        if name.endswith(".b"):  # While B is zero, so is the gradient of A.
            torch.nn.init.normal_(parameter, std=0.01)
    batch = training.batches(0)[0]
    rows = batch.rows[:, 0]
    pixels = adapter.towers.pixels([task.raw.pictures[row] for row in rows])
    queries = {"original": task.as_queries["original"][rows], "pixels": pixels}
    usual = partial(usual_loss, adapter, pixels, task.labels[rows])

    adapter.training = True  # Its layers stay in evaluation mode, so there is no dropout.
    ours, theirs = (
        gradients(adapter, x) for x in (adapter.loss((queries, task.labels[rows])), usual())
    )
    error = float((ours - theirs).norm() / theirs.norm())
    print(f"{method}, {len(rows)} images, {task.classes} classes: gradients differ by {error:.1e}")
    assert error < 1e-3

    training.enter_training_mode()
    for mixed in (False, True):
        times = {usual: [], lambda: adapter.loss(batch.read(batch.rows)): []}
        for _ in range(rounds):
            for step, its in times.items():
                start = time.process_time()
                with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
                    loss = step()
                gradients(adapter, loss)
                its.append(time.process_time() - start)
        slow, fast = map(min, times.values())
        precision = "bfloat16" if mixed else "float32"
        print(f"  {precision}: {fast:.2f} core-seconds, and usually {slow:.2f}: {slow / fast:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="eurosat")
    parser.add_argument("--root", default="data")
    parser.add_argument("--shots", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", default=BACKBONES, choices=BACKBONES)
    given = parser.parse_args()
    print(processor())
    for method in given.methods:
        options = {"root": given.root, "shots": given.shots, "accelerator": "cpu"}
        compare(
            method,
            FewShotDataModule(given.data, backbone=BACKBONES[method], **options),
            given.rounds,
        )


if __name__ == "__main__":
    main()
