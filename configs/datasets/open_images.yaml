# Open Images, by Kuznetsova et al. (2020), for `lira train-encoder`: the pictures with one label.
# The paper names only these four of the general classes that it leaves out.
folder: open_images
images: train
templates: ["a photo of a {}."]
layout: open_images
ignore: [Person, People, Hat, Shoe]
