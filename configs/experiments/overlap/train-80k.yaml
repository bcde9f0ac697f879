# The appendix's Table 5: fewer images.
#   lira train-encoder --config configs/experiments/overlap/train-80k.yaml --root DATA
data: open_images
max_images: 80000
out: adapters/80k.safetensors
