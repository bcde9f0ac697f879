# ImageNet, by Deng et al. (2009). Its validation set is the test set, so it cannot be tuned on.
folder: imagenet
images: images
templates:
  - "itap of a {}."
  - "a bad photo of the {}."
  - "a origami {}."
  - "a photo of the large {}."
  - "a {} in a video game."
  - "art of the {}."
  - "a photo of the small {}."
layout: imagenet
clap_templates: ["a photo of a {}."]
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/imagenet/classnames.txt
  checksum: sha256:89e0b642c6697a3a43a06a2bb65f9fefb3ca295ccc5f4ba9ce385f1a3a58c629
