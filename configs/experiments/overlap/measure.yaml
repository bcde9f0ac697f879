# The appendix's Figure 8 and Table 9. After comparison.yaml too, `lira report runs/overlap` plots
# overlap reduction against accuracy gain (its Figure 9).
#   lira overlap --config configs/experiments/overlap/measure.yaml --root DATA
data: [caltech101, cub, dtd, eurosat, fgvc_aircraft, flowers102, food101, imagenet, oxford_pets, plantdoc,
  stanford_cars, stanford_dogs, sun397, ucf101]
backbone: ViT-B-16
encoder_adapter: adapters/bottleneck.safetensors
out: runs/overlap
