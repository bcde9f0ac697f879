"""What users write today: the baselines of the speed benchmark."""

import math

import open_clip
import timm
import torch
import torch.nn.functional as F
from PIL import Image


@torch.no_grad()
def eager_images(model, transform, paths):
    batches = (paths[start : start + 32] for start in range(0, len(paths), 32))
    pixels = (torch.stack([transform(Image.open(p).convert("RGB")) for p in b]) for b in batches)
    return torch.cat([model(batch) for batch in pixels])


class EagerTower(torch.nn.Module):
    """A preset's image tower as its library has it, with the same feature sets side by side."""

    def __init__(self, preset):
        super().__init__()
        if preset == "dinov2":
            name = "vit_small_patch14_dinov2.lvd142m"
            self.tower = timm.create_model(name, pretrained=True, img_size=224, num_classes=0)
            config = timm.data.resolve_data_config({"img_size": 224}, model=self.tower)
            self.transform = timm.data.create_transform(**config)
        else:
            name = (f"{preset}-quickgelu", "openai")
            name = ("ViT-B-16-SigLIP2", "webli") if preset == "siglip2" else name
            model, self.transform = open_clip.create_model_from_pretrained(*name)
            self.tower = getattr(model.visual, "trunk", model.visual)
        self.has_layers = preset in ("siglip2", "dinov2")
        self.eval().requires_grad_(False)

    def forward(self, images):
        if not self.has_layers:
            return self.tower(images)
        last, layers = self.tower.forward_intermediates(
            images, [5, 8, 11], norm=True, output_fmt="NLC"
        )
        return torch.cat([self.tower.forward_head(last), *(x.mean(1) for x in layers)], 1)


@torch.no_grad()
def eager_text(model, tokenizer, prompts):
    return torch.cat([model.encode_text(batch) for batch in tokenizer(prompts).split(64)])


def broadcast_student_t(z, location, scale_squared, nu):
    """In float32, 256 queries at a time."""
    spread = nu[:, None] * scale_squared
    constant = (
        torch.lgamma((nu[:, None] + 1) / 2)
        - torch.lgamma(nu[:, None] / 2)
        - (math.pi * spread).log() / 2
    ).sum(1)
    sums = [torch.log1p((part[:, None] - location) ** 2 / spread).sum(2) for part in z.split(256)]
    return constant - (nu + 1) / 2 * torch.cat(sums)


def plain_clap(task, epochs=300):
    """CLAP's steps in an ordinary autograd loop over the raw features. Returns the weights."""
    views, tau = task.support["original"], task.prototypes
    pool, labels = views.flatten(0, 1), task.labels.repeat_interleave(views.shape[1])
    zero_shot = (100 * F.normalize(pool) @ F.normalize(tau).T).softmax(1)
    penalty = torch.stack([zero_shot[labels == c, c].mean() for c in range(len(tau))])
    w = tau.clone().requires_grad_()
    optimizer = torch.optim.SGD([w], lr=0.1, momentum=0.9)
    for epoch in range(epochs):
        rate = 0.05 * (1 + math.cos(math.pi * (epoch - 1) / epochs)) if epoch else 1e-5
        optimizer.param_groups[0]["lr"] = rate
        order = torch.randperm(len(pool), generator=task.generator)
        for rows in order.split(256)[: max(1, len(views) // 256)]:
            logits = 100 * F.normalize(pool[rows]) @ F.normalize(w).T
            loss = (
                F.cross_entropy(logits, labels[rows]) + (penalty * (w - tau).square().sum(1)).mean()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return w.detach()


def plain_adapter_step(visual, adapter, pixels):
    """The gradients of a bottleneck that is hooked onto open_clip's own blocks."""
    hooks = []
    for block, layer in zip(visual.transformer.resblocks, adapter.layers, strict=True):
        seen = []
        hooks += [
            block.ln_2.register_forward_pre_hook(lambda _, given, seen=seen: seen.append(given[0])),
            block.mlp.register_forward_hook(
                lambda _, given, out, seen=seen, layer=layer: out + layer(seen.pop())
            ),
        ]
    for batch in pixels.split(16):
        visual(batch).square().sum().backward()
    for hook in hooks:
        hook.remove()
