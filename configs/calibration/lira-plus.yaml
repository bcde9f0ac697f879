# Writes the shipped constants of lira-plus. EuroSAT is not in the pool.
# docs/calibration.md says what is in each bank.
#   lira calibrate --config configs/calibration/lira-plus.yaml --root BANKS
data:
  - caltech101-RN50.npz
  - cub100-RN50.npz
  - digits-RN50.npz
  - dtd10-RN50.npz
  - dtd10-ViT-B-16.npz
  - fashion_mnist-RN50.npz
  - flowers102-RN50.npz
  - flowers102-ViT-B-16.npz
  - oxford_pets-RN50.npz
  - oxford_pets-ViT-B-16.npz
  - scene15-RN50.npz
  - scene15-ViT-B-16.npz
methods: [lira-plus]
shots: [1, 2, 4, 8, 16, 32]
ways: [2, 3, 5, 10, 100]
episodes: 6
queries: 64
confusable: 0.5
misnamed: 0.15
unbalanced: 0.2
out: configs/constants/lira-plus.yaml
