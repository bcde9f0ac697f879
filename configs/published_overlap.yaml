# Kravets and Namboodiri (2024), Figure 8 and Table 9. Their estimator is not given.
ViT-B-16:
  caltech101: {original: 0.108, adapted: 0.127, pruned: 0.36}
  cub: {original: 0.243, adapted: 0.19, pruned: 0.246}
  dtd: {original: 0.633, adapted: 0.47, pruned: 0.566}
  eurosat: {original: 0.6, adapted: 0.482, pruned: 0.61}
  fgvc_aircraft: {original: 0.473, adapted: 0.434, pruned: 0.4731}
  flowers102: {original: 0.158, adapted: 0.168, pruned: 0.2}
  food101: {original: 0.295, adapted: 0.282, pruned: 0.26}
  imagenet: {original: 0.328, adapted: 0.184, pruned: 0.292}
  oxford_pets: {original: 0.386, adapted: 0.358, pruned: 0.464}
  plantdoc: {original: 0.61, adapted: 0.514, pruned: 0.644}
  stanford_cars: {original: 0.323, adapted: 0.215, pruned: 0.484}
  stanford_dogs: {original: 0.621, adapted: 0.338, pruned: 0.571}
  sun397: {original: 0.26, adapted: 0.146, pruned: 0.232}
  ucf101: {original: 0.219, adapted: 0.187, pruned: 0.311}
