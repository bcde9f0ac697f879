# Writes the shipped constants, from a pool of whole datasets without EuroSAT or Caltech101.
# docs/calibration.md says what is in each bank.
#   lira calibrate --config configs/calibration/shipped.yaml --root BANKS/samples
data: [oxford_pets-RN50.npz, flowers102-RN50.npz, dtd10-RN50.npz, scene15-RN50.npz, cub100-RN50.npz]
methods: [lira, lira-literal, tip-x, ape, ape-unpruned, gda]
shots: [1, 2, 4, 8, 16, 32]
episodes: 4
queries: 16
average: tasks
accuracy_guard: [0.01, 0.005, 0.02]
out: configs/constants/lira.yaml
