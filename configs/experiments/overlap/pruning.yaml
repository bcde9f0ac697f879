# The appendix's Table 11: APE with and without its choice of channels.
#   lira eval --config configs/experiments/overlap/pruning.yaml --root DATA
data: [caltech101, cub, dtd, eurosat, fgvc_aircraft, flowers102, food101, oxford_pets, plantdoc,
  stanford_cars, stanford_dogs, sun397, ucf101]
backbone: ViT-B-16
protocol: tip
tuning: validation
shots: [1, 2, 4, 8, 16]
encoder_adapter: adapters/bottleneck.safetensors
methods: [ape, ape++, ape-unpruned, ape-unpruned++]
out: runs/pruning
