# The fourteenth dataset. The paper tuned on its test set, which we never do, so this is untuned.
#   lira eval --config configs/experiments/overlap/imagenet.yaml --root DATA
data: imagenet
backbone: ViT-B-16
protocol: tip
shots: [1, 2, 4, 8, 16]
encoder_adapter: adapters/bottleneck.safetensors
methods: [zero-shot, tip, tip++, tip-x, tip-x++, ape, ape++]
out: runs/overlap
