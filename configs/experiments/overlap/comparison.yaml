# The appendix's Tables 6, 10 and 12. For Tables 4, 5, 7 and 8, give --encoder-adapter the file that
# another train-*.yaml wrote, and another --out.
#   lira eval --config configs/experiments/overlap/comparison.yaml --root DATA
data: [caltech101, cub, dtd, eurosat, fgvc_aircraft, flowers102, food101, oxford_pets, plantdoc,
  stanford_cars, stanford_dogs, sun397, ucf101]
backbone: ViT-B-16
protocol: tip
tuning: validation
shots: [1, 2, 4, 8, 16]
encoder_adapter: adapters/bottleneck.safetensors
methods: [zero-shot, tip, tip++, tip-x, tip-x++, ape, ape++]
out: runs/overlap
