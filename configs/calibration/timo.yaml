# Writes the shipped constants of timo, from the same pool as shipped.yaml.
#   lira calibrate --config configs/calibration/timo.yaml --root BANKS/samples
data: [oxford_pets-RN50.npz, flowers102-RN50.npz, dtd10-RN50.npz, scene15-RN50.npz, cub100-RN50.npz]
methods: [timo]
shots: [1, 2, 4, 8, 16, 32]
episodes: 4
queries: 16
average: tasks
accuracy_guard: [0.01]
out: configs/constants/timo.yaml
