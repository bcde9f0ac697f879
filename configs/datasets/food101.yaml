# Food-101, by Bossard, Guillaumin and Van Gool (2014).
folder: food-101
images: images
templates: ["a photo of {}, a type of food."]
layout: class_folders
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_Food101.json
  checksum: git-blob:39557040ee6501bd32aa8b5dfd75f7941a32f0a7
torchvision: {dataset: Food101, folder: food-101}
