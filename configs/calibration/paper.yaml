# The paper's recipe: 5 datasets × 6 shots × 4 episodes = 120 tasks, on 80% of each dataset's classes.
#   lira calibrate --config configs/calibration/paper.yaml --root DATA
data: [caltech101, dtd, fgvc_aircraft, oxford_pets, ucf101]
backbone: RN50
methods: [lira, lira-literal]
shots: [1, 2, 4, 8, 16, 32]
episodes: 4
queries: 16
average: queries
class_share: 0.8
accuracy_guard: [0.01, 0.005, 0.02]
out: fusion.yaml
