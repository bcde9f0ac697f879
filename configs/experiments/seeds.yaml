# Table 6: five seeds. Add --seeds 1 2 3 --out runs/three-seeds for its other columns.
#   lira eval --config configs/experiments/seeds.yaml --root DATA
data: caltech101
methods: [lira]
shots: [1, 2, 4, 8, 16, 32]
seeds: [1, 2, 3, 4, 5]
out: runs/seeds
