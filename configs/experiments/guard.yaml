# Table 7: the constants that calibration chose under each accuracy guard.
#   lira eval --config configs/experiments/guard.yaml --root DATA
data: caltech101
methods:
  - {name: lira, ablation: guard}
  - {name: lira-literal, ablation: guard}
shots: [1]
out: runs/guard
