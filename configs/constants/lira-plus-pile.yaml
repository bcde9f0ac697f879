format_version: 2
methods:
  lira-plus-pile:
    settings:
      pile_coefficients:
        own: {constant: -1.035, log_shots: 0.421, no_images: 0.087, log_classes: -0.059, small_pile: 0.038,
          agreement: 0.111, confidence: 0.215}
        neighbours: {constant: -0.126, log_shots: -0.261, no_images: 0.116, log_classes: 0.287, small_pile: -0.063,
          agreement: -0.015, confidence: 0.027}
        evening: {constant: -0.731, log_shots: -0.101, no_images: 0.17, log_classes: 0.185, small_pile: 0.028,
          agreement: -0.024, confidence: -0.026}
        shares: {constant: -1.332, log_shots: 0.637, no_images: -0.1, log_classes: 0.044, small_pile: 0.001,
          agreement: 0.02, confidence: 0.091}
        doubt: {constant: -1.886, log_shots: -0.117, no_images: 0.039, log_classes: 0.051, small_pile: 0.015,
          agreement: -0.004, confidence: -0.011}
    pool_nll: 0.5461
    pool_accuracy: 80.5559
    ablations: {}
calibration:
  tasks: 520
  backbones: [RN50, siglip2+dinov2]
pool:
  brain_mri: [glioma, meningioma, no tumor, pituitary tumor]
  corn_leaf: [common rust, gray leaf spot, leaf blight, no disease]
  digits: ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']
  dtd10: [banded, blotchy, braided, bubbly, bumpy, chequered, cobwebbed, cracked, crosshatched, crystalline]
  eurosat: [Annual Crop Land, Forest, Herbaceous Vegetation Land, Highway or Road, Industrial Buildings,
    Pasture Land, Permanent Crop Land, Residential Buildings, River, Sea or Lake]
  fashion_mnist: [T-shirt, ankle_boot, bag, coat, dress, pullover, sandal, shirt, sneaker, trouser]
  oxford_pets: [abyssinian, american bulldog, american pit bull terrier, basset hound, beagle, bengal,
    birman, bombay, boxer, british shorthair, chihuahua, egyptian mau, english cocker spaniel, english
      setter, german shorthaired, great pyrenees, havanese, japanese chin, keeshond, leonberger, maine
      coon, miniature pinscher, newfoundland, persian, pomeranian, pug, ragdoll, russian blue, saint bernard,
    samoyed, scottish terrier, shiba inu, siamese, sphynx, staffordshire bull terrier, wheaten terrier,
    yorkshire terrier]
  pacs_sketch: [dog, elephant, giraffe, guitar, horse, house, person]
  plankton: [acantharian protist, appendicularian, arrow worm, calanoid copepod, cestid comb jelly, cyclopoid
      copepod, diatom chain, doliolid tunicate, fecal pellet, krill, lanternfish larva, noctiluca dinoflagellate,
    polychaete worm, radiolarian colony, sea butterfly, sea star larva, shrimp zoea larva, siphonophore,
    solmaris jellyfish, trichodesmium puff]
  rsscn7: [farm field, forest, grassland, industrial area, parking lot, residential area, river or lake]
  scene15: [bedroom, coast, forest, highway, industrial, inside city, kitchen, living room, mountain,
    office, open country, store, street, suburb, tall building]
  solar_cells: [defective monocrystalline, defective polycrystalline, functional monocrystalline, functional
      polycrystalline]
  tomato_leaf: [bacterial spot, early blight, late blight, leaf mold, mosaic virus, no disease, septoria
      leaf spot, spider mite damage, target spot, yellow leaf curl virus]
