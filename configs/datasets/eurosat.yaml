# EuroSAT in RGB, by Helber et al. (2019).
folder: eurosat
images: '2750'
templates: ["a centered satellite photo of {}."]
layout: class_folders
rename:
  AnnualCrop: Annual Crop Land
  HerbaceousVegetation: Herbaceous Vegetation Land
  Highway: Highway or Road
  Industrial: Industrial Buildings
  Pasture: Pasture Land
  PermanentCrop: Permanent Crop Land
  Residential: Residential Buildings
  SeaLake: Sea or Lake
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_EuroSAT.json
  checksum: sha256:541503a77d0b26b735d85ec7a3e672804fe0aa466c2e5f07da772cc6c0af8ad2
torchvision: {dataset: EuroSAT, folder: eurosat}
