# The appendix's Table 4. DATA/cifar100 is a folder of class folders.
#   lira train-encoder --config configs/experiments/overlap/train-cifar100.yaml --root DATA
data: cifar100
out: adapters/cifar100.safetensors
