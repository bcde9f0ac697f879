# CUB-200-2011, by Wah et al. (2011). Names keep their numbers, as in the published results.
folder: cub
images: images
templates: ["a photo of a {}, a type of bird."]
layout: class_folders
shares: [0.3, 0.3]
split_file:
  url: https://raw.githubusercontent.com/akres001/CLIP_fewshot_imo/9e7de23b614b40cb72663a8b1ecb758116d14c44/files/split_alexey_cub.json
  checksum: sha256:8bad5cc2c6c75e61049d388d0ea5ca77775427cf34489398e786b919d6e56466
