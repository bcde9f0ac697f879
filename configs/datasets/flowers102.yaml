# Oxford Flowers, by Nilsback and Zisserman (2008).
folder: oxford_flowers
images: jpg
templates: ["a photo of a {}, a type of flower."]
layout: flowers
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_OxfordFlowers.json
  checksum: sha256:2f50c42fc1a17ca13c271cb4269b1347bdb43d2be672e34f74a4e4cbfbcca794
torchvision: {dataset: Flowers102, folder: flowers-102}
