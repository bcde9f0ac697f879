# The middle frames of UCF101, by Soomro, Zamir and Shah (2012).
folder: ucf101
images: UCF-101-midframes
templates: ["a photo of a person doing {}."]
layout: ucf101
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_UCF101.json
  checksum: sha256:d78cb834f7c5792ceaff2c5ee2d7c76a9e4086e48a3a6b01232989d29cbefdd8
