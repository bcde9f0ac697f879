# The presets. Each stands for an open_clip MODEL:TAG, or for timm:NAME.
RN50: RN50:openai
ViT-B-16: ViT-B-16:openai
siglip2: ViT-B-16-SigLIP2:webli
dinov2: timm:vit_small_patch14_dinov2.lvd142m
