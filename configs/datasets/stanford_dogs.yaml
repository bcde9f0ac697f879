# Stanford Dogs, by Khosla et al. (2011). The split file cuts seven names at a hyphen.
folder: stanford_dogs
images: Images
templates: ["a photo of a {}."]
layout: class_folders
shares: [0.3, 0.3]
strip: '^n\d+-'
split_file:
  url: https://raw.githubusercontent.com/akres001/CLIP_fewshot_imo/9e7de23b614b40cb72663a8b1ecb758116d14c44/files/split_alexey_stanford_dogs.json
  checksum: sha256:69332ea6d0380c4d32886baf7fecdf20fa1973464b3aa16a9cd18788df2dafe5
