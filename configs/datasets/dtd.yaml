# Describable Textures, by Cimpoi et al. (2014).
folder: dtd
images: images
templates: ["{} texture."]
layout: class_folders
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_DescribableTextures.json
  checksum: sha256:f26ebeccd2b58e68d70f07a0dc39fe49bf7b69024bac34396b954dfd87969c38
torchvision: {dataset: DTD, folder: dtd/dtd}
