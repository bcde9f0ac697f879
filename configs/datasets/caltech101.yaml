# Caltech101, by Fei-Fei, Fergus and Perona (2004).
folder: caltech-101
images: 101_ObjectCategories
templates: ["a photo of a {}."]
layout: class_folders
ignore: [BACKGROUND_Google, Faces_easy]
rename: {airplanes: airplane, Faces: face, Leopards: leopard, Motorbikes: motorbike}
split_file:
  url: https://raw.githubusercontent.com/jusiro/CLIP-Conformal/1a29cedd65a780696e40e2e099dd23d116d9ca39/local_data/datasets/splits/split_zhou_Caltech101.json
  checksum: sha256:52ce83205ff8ff8a1a18119aad6376120ae35c36e783a984bc560cbf10e73fa5
torchvision: {dataset: Caltech101, folder: caltech101}
