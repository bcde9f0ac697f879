# Short names, each for an open_clip MODEL:TAG.
RN50: RN50:openai
ViT-B-16: ViT-B-16:openai
