"""Telling whether a library's tower has a design that the tuned towers reproduce exactly.

The rules admit only what they know. Anything else runs as its library has it.
"""

import re
from typing import Any

from open_clip.model import CLIP, CustomTextCLIP
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transformer import ResidualAttentionBlock, TextTransformer, VisionTransformer
from timm.models import vision_transformer as timm_vit
from torch import nn

from lira_pl.encoders.fast.layout import TowerLayout

_ACTIVATIONS = {"GELU": "gelu", "GELUTanh": "gelu_tanh", "QuickGELU": "quick_gelu"}
_TIMM_PARTS = {"VisionTransformer", "PatchEmbed", "Block", "Attention", "AttentionPoolLatent"}
_TIMM_PARTS |= {"Mlp", "LayerScale", "LayerNorm", "Linear", "Conv2d", "Sequential", *_ACTIVATIONS}
_TIMM_PARTS |= {"Identity", "Dropout", "DropPath", "PatchDropout"}  # These do nothing when frozen.
_TIMM_TENSORS = re.compile(
    r"cls_token|reg_token|pos_embed|attn_pool\.latent|blocks\.\d+\.ls[12]\.gamma"
    r"|(patch_embed\.proj|norm_pre|norm|attn_pool\.(q|kv|proj|norm|mlp\.fc[12])"
    r"|blocks\.\d+\.(norm[12]|attn\.(qkv|proj)|mlp\.fc[12]))\.(weight|bias)"
)


def image_layout(model: Any) -> TowerLayout | None:
    if not hasattr(model, "visual"):
        return _timm_layout(model, "")
    if type(model) not in (CLIP, CustomTextCLIP):
        return None
    visual = model.visual
    if isinstance(visual, TimmModel):
        return None if len(visual.head) else _timm_layout(visual.trunk, "visual.trunk.")
    if isinstance(visual, ModifiedResNet):
        return TowerLayout("clip_resnet", "visual.", visual.attnpool.num_heads)
    if isinstance(visual, VisionTransformer) and visual.pool_type == "tok" and not visual.attn_pool:
        return _open_clip_layout("clip_vit", "visual.", visual.transformer)
    return None


def text_layout(model: Any) -> TowerLayout | None:
    if type(model) is CLIP:
        tower, prefix, pooling = model, "", model.text_pool_type
    elif type(model) is CustomTextCLIP and type(model.text) is TextTransformer:
        tower, prefix, pooling = model.text, "text.", model.text.pool_type
    else:
        return None
    extras = getattr(tower, "cls_emb", None) is not None or getattr(tower, "use_pad_mask", False)
    families = {("argmax", True): "causal_text", ("last", False): "siglip_text"}
    family = families.get((pooling, tower.attn_mask is not None))
    if not family or extras or tower.text_projection is None:
        return None
    return _open_clip_layout(family, prefix, tower.transformer)


def _open_clip_layout(family: Any, prefix: str, transformer: Any) -> TowerLayout | None:
    blocks = transformer.resblocks
    if not all(type(b) is ResidualAttentionBlock and type(b.ls_1) is nn.Identity for b in blocks):
        return None
    if not (activation := _activation(blocks[0].mlp.gelu)) or not _has_one_norm(transformer):
        return None
    heads, class_tokens = blocks[0].attn.num_heads, int(family == "clip_vit")
    return TowerLayout(family, prefix, heads, activation, blocks[0].ln_1.eps, class_tokens)


def _timm_layout(model: Any, prefix: str) -> TowerLayout | None:
    if (
        type(model) is not timm_vit.VisionTransformer
        or model.global_pool not in ("token", "map")
        or model.pos_embed is None
        or not isinstance(model.norm, nn.LayerNorm)
        or not _has_one_norm(model)
        or any(type(part).__name__ not in _TIMM_PARTS for part in model.modules())
        or not all(_TIMM_TENSORS.fullmatch(name) for name in model.state_dict())
        or model.patch_embed.dynamic_img_pad
    ):
        return None
    block: Any = model.blocks[0]
    attention, pool = block.attn, model.attn_pool
    if pool and (
        (pool.latent_len, pool.num_heads) != (1, attention.num_heads)
        or pool.kv.bias is None
        or pool.mlp is None
        or repr(pool.mlp.act) != repr(block.mlp.act)
        or model.num_prefix_tokens
    ):
        return None
    if not (activation := _activation(block.mlp.act)):
        return None
    positioned = 0 if model.no_embed_class else model.num_prefix_tokens
    return TowerLayout(
        "timm_vit", prefix, attention.num_heads, activation, model.norm.eps, positioned
    )


def _activation(layer: nn.Module) -> Any:
    is_tanh = getattr(layer, "approximate", None) == "tanh"
    return "gelu_tanh" if is_tanh else _ACTIVATIONS.get(type(layer).__name__)


def _has_one_norm(model: nn.Module) -> bool:
    """Whether all the layer norms have a gain, a bias and the same epsilon."""
    norms = [part for part in model.modules() if isinstance(part, nn.LayerNorm)]
    return len({norm.eps for norm in norms}) == 1 and all(n.bias is not None for n in norms)
