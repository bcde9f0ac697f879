# FGVC-Aircraft, by Maji et al. (2013).
folder: fgvc_aircraft
images: images
templates: ["a photo of a {}, a type of aircraft."]
layout: aircraft
torchvision: {dataset: FGVCAircraft, folder: fgvc-aircraft-2013b/data}
