# The appendix's Table 4. DATA/pascal_voc is a folder of class folders.
#   lira train-encoder --config configs/experiments/overlap/train-pascal-voc.yaml --root DATA
data: pascal_voc
out: adapters/pascal-voc.safetensors
