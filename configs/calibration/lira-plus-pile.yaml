# Writes the shipped constants of lira-plus-pile, on top of the shipped lira-plus.
#   lira calibrate --config configs/calibration/lira-plus-pile.yaml --root BANKS
# No test label is read. The piles are test images, without their labels, and the queries.
data:
  - domains/brain_mri-siglip2+dinov2.npz
  - domains/corn_leaf-siglip2+dinov2.npz
  - domains/eurosat-siglip2+dinov2.npz
  - domains/grocery-siglip2+dinov2.npz
  - domains/pacs_sketch-siglip2+dinov2.npz
  - domains/plankton-siglip2+dinov2.npz
  - domains/retina-siglip2+dinov2.npz
  - domains/rsscn7-siglip2+dinov2.npz
  - domains/solar_cells-siglip2+dinov2.npz
  - domains/tomato_leaf-siglip2+dinov2.npz
  - domains/traffic_signs-siglip2+dinov2.npz
  - samples/digits-RN50.npz
  - samples/dtd10-RN50.npz
  - samples/fashion_mnist-RN50.npz
  - samples/oxford_pets-RN50.npz
  - samples/scene15-RN50.npz
methods: [lira-plus-pile]
shots: [1, 2, 4, 8, 16]
episodes: 8
queries: 32
unlabelled: 800
unnamed: 0.05
lopsided: 0.1
empty: 0.05
out: configs/constants/lira-plus-pile.yaml
