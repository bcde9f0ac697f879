# ImageNet-R, by Hendrycks et al. (2021). It is only for --test-data.
folder: imagenet-rendition
images: imagenet-r
layout: imagenet_shift
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/imagenet/classnames.txt
  checksum: sha256:89e0b642c6697a3a43a06a2bb65f9fefb3ca295ccc5f4ba9ce385f1a3a58c629
