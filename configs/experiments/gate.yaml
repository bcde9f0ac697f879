# The gate of Eq. 14: each [power, low, high], with the weights that calibration chose for it.
#   lira eval --config configs/experiments/gate.yaml --root DATA
data: [eurosat, caltech101]
methods:
  - {name: lira, ablation: gate}
out: runs/gate
