# Stanford Cars, by Krause et al. (2013).
folder: stanford_cars
images: .
templates: ["a photo of a {}."]
layout: cars
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_StanfordCars.json
  checksum: sha256:40acee7aa65c8e4727a32d90e884b7c3f8960b523422317e163f7af65432959d
