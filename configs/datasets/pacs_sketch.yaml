# One of the four domains of PACS, by Li et al. (2017).
folder: PACS
images: sketch
templates: ["a photo of a {}."]
layout: class_folders
