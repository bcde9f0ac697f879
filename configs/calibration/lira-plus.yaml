# Writes the shipped constants of lira-plus. docs/calibration.md says how to make each bank.
#   lira calibrate --config configs/calibration/lira-plus.yaml --root BANKS
data:
  - domains/brain_mri-RN50.npz
  - domains/brain_mri-siglip2+dinov2.npz
  - domains/corn_leaf-RN50.npz
  - domains/corn_leaf-siglip2+dinov2.npz
  - domains/eurosat-RN50.npz
  - domains/eurosat-siglip2+dinov2.npz
  - domains/grocery-RN50.npz
  - domains/grocery-siglip2+dinov2.npz
  - domains/pacs_sketch-RN50.npz
  - domains/pacs_sketch-siglip2+dinov2.npz
  - domains/plankton-RN50.npz
  - domains/plankton-siglip2+dinov2.npz
  - domains/retina-RN50.npz
  - domains/retina-siglip2+dinov2.npz
  - domains/rsscn7-RN50.npz
  - domains/rsscn7-siglip2+dinov2.npz
  - domains/solar_cells-RN50.npz
  - domains/solar_cells-siglip2+dinov2.npz
  - domains/tomato_leaf-RN50.npz
  - domains/tomato_leaf-siglip2+dinov2.npz
  - domains/traffic_signs-RN50.npz
  - domains/traffic_signs-siglip2+dinov2.npz
  - samples/caltech101-RN50.npz
  - samples/cub100-RN50.npz
  - samples/digits-RN50.npz
  - samples/dtd10-RN50.npz
  - samples/dtd10-ViT-B-16.npz
  - samples/eurosat-RN50.npz
  - samples/eurosat-ViT-B-16.npz
  - samples/fashion_mnist-RN50.npz
  - samples/flowers102-RN50.npz
  - samples/flowers102-ViT-B-16.npz
  - samples/oxford_pets-RN50.npz
  - samples/oxford_pets-ViT-B-16.npz
  - samples/scene15-RN50.npz
  - samples/scene15-ViT-B-16.npz
methods: [lira-plus]
shots: [1, 2, 4, 8, 16, 32]
ways: [2, 3, 4, 6, 10, 15, 25, 40, 100]
episodes: 8
queries: 32
confusable: 0.5
misnamed: 0.05
unnamed: 0.07
unbalanced: 0.1
lopsided: 0.2
empty: 0.07
fewer_sets: 0.2
out: configs/constants/lira-plus.yaml
