# Tables 1 and 2: every method on the same episodes and features. Add --backbone ViT-B-16 for
# the other half, and --protocol clap for the views that the published baseline rows had.
#   lira eval --config configs/experiments/paper.yaml --root DATA
data: [caltech101, dtd, eurosat, fgvc_aircraft, oxford_pets, ucf101]
methods: [zero-shot, lira, lira-literal, lira-f, lira-plus, lp, zs-lp, clap, taskres, crossmodal, lp++,
  bayes-adapter, tip, tip-f, tip-x, ape, ape-unpruned, gda, timo, proker]
shots: [1, 2, 4, 8, 16, 32]
seeds: [1, 2, 3]
out: runs/paper
