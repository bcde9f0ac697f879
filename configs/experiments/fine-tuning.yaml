# Table 3: LiRA-CLIP-F.
#   lira train --config configs/experiments/fine-tuning.yaml --root DATA
data: eurosat
methods: [lira, lira-f, tip, tip-f, crossmodal, taskres, lp++, clap, bayes-adapter]
shots: [1, 2, 4]
out: runs/fine-tuning
