# Table 5: the time to fit and to score. It is the report's Cost table.
#   lira eval --config configs/experiments/cost.yaml --root DATA
data: caltech101
methods: [lira, lira-plus, bayes-adapter]
shots: [1, 2, 4, 8, 16, 32]
out: runs/cost
