# Oxford-IIIT Pets, by Parkhi et al. (2012).
folder: oxford_pets
images: images
templates: ["a photo of a {}, a type of pet."]
layout: pets
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_OxfordPets.json
  checksum: sha256:d7f3ffe65b3919f95132e51422894ae18686b83c331fd8c0adcdc3dc2de6301e
torchvision: {dataset: OxfordIIITPet, folder: oxford-iiit-pet}
