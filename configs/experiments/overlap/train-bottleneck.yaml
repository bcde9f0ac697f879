# The paper's adapter: one supervised epoch on single-label Open Images pictures.
#   lira train-encoder --config configs/experiments/overlap/train-bottleneck.yaml --root DATA
data: open_images
variant: bottleneck
max_images: 167287
out: adapters/bottleneck.safetensors
