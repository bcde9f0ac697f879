# The appendix's Table 5: more images.
#   lira train-encoder --config configs/experiments/overlap/train-200k.yaml --root DATA
data: open_images
max_images: 200000
out: adapters/200k.safetensors
