# The appendix's Table 7: no labels.
#   lira train-encoder --config configs/experiments/overlap/train-dino.yaml --root DATA
data: open_images
variant: dino
max_images: 167287
out: adapters/dino.safetensors
