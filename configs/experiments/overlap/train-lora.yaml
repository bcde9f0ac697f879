# The appendix's Table 8.
#   lira train-encoder --config configs/experiments/overlap/train-lora.yaml --root DATA
data: open_images
variant: lora
max_images: 167287
out: adapters/lora.safetensors
