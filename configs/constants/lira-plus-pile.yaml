format_version: 2
methods:
  lira-plus-pile:
    settings:
      pile_coefficients:
        own: {constant: -0.876, log_shots: 0.301, no_images: 0.292, log_classes: -0.038, small_pile: 0.053,
          agreement: 0.181, confidence: 0.235}
        neighbours: {constant: -0.18, log_shots: -0.22, no_images: 0.42, log_classes: 0.186, small_pile: -0.01,
          agreement: -0.038, confidence: 0.092}
        evening: {constant: -0.738, log_shots: -0.109, no_images: 0.173, log_classes: 0.242, small_pile: -0.003,
          agreement: -0.023, confidence: -0.036}
        shares: {constant: -0.834, log_shots: 0.706, no_images: -0.108, log_classes: -0.206, small_pile: 0.028,
          agreement: 0.022, confidence: 0.12}
        doubt: {constant: -2.112, log_shots: -0.058, no_images: 0.031, log_classes: 0.049, small_pile: 0.017,
          agreement: 0.003, confidence: 0.007}
    pool_nll: 0.5025
    pool_accuracy: 82.0911
    ablations: {}
calibration:
  shots: [1, 2, 4, 8, 16]
  episodes: 8
  queries: 32
  class_share: 1.0
  average: tasks
  ways: null
  confusable: 0.0
  misnamed: 0.0
  unbalanced: 0.0
  lopsided: 0.1
  empty: 0.05
  unnamed: 0.05
  fewer_sets: 0.0
  unlabelled: 800
  accuracy_guard: [0.01]
  backbones: [RN50, siglip2+dinov2]
  tasks: 640
pool:
  brain_mri: [glioma, meningioma, no tumor, pituitary tumor]
  corn_leaf: [common rust, gray leaf spot, leaf blight, no disease]
  eurosat: [Annual Crop Land, Forest, Herbaceous Vegetation Land, Highway or Road, Industrial Buildings,
    Pasture Land, Permanent Crop Land, Residential Buildings, River, Sea or Lake]
  grocery: [Anjou pear, Arla natural yoghurt, Conference pear, Garant ecological medium fat milk, Golden
      Delicious apple, Granny Smith apple, Pink Lady apple, Red Delicious apple, Royal Gala apple, avocado,
    banana, brown cap mushroom, cantaloupe, carrot, honeydew melon, kiwi, lemon, orange, peach, red grapefruit,
    regular tomato, satsuma, vine tomato, watermelon, yellow onion]
  pacs_sketch: [dog, elephant, giraffe, guitar, horse, house, person]
  plankton: [acantharian protist, appendicularian, arrow worm, calanoid copepod, cestid comb jelly, cyclopoid
      copepod, diatom chain, doliolid tunicate, fecal pellet, krill, lanternfish larva, noctiluca dinoflagellate,
    polychaete worm, radiolarian colony, sea butterfly, sea star larva, shrimp zoea larva, siphonophore,
    solmaris jellyfish, trichodesmium puff]
  retina: [cataract, diabetic retinopathy, glaucoma, no disease]
  rsscn7: [farm field, forest, grassland, industrial area, parking lot, residential area, river or lake]
  solar_cells: [defective monocrystalline, defective polycrystalline, functional monocrystalline, functional
      polycrystalline]
  tomato_leaf: [bacterial spot, early blight, late blight, leaf mold, mosaic virus, no disease, septoria
      leaf spot, spider mite damage, target spot, yellow leaf curl virus]
  traffic_signs: [keep right, no overtaking for trucks, priority road, speed limit 30, speed limit 50,
    speed limit 70, speed limit 80, yield]
  digits: ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']
  dtd10: [banded, blotchy, braided, bubbly, bumpy, chequered, cobwebbed, cracked, crosshatched, crystalline]
  fashion_mnist: [T-shirt, ankle_boot, bag, coat, dress, pullover, sandal, shirt, sneaker, trouser]
  oxford_pets: [abyssinian, american bulldog, american pit bull terrier, basset hound, beagle, bengal,
    birman, bombay, boxer, british shorthair, chihuahua, egyptian mau, english cocker spaniel, english
      setter, german shorthaired, great pyrenees, havanese, japanese chin, keeshond, leonberger, maine
      coon, miniature pinscher, newfoundland, persian, pomeranian, pug, ragdoll, russian blue, saint bernard,
    samoyed, scottish terrier, shiba inu, siamese, sphynx, staffordshire bull terrier, wheaten terrier,
    yorkshire terrier]
  scene15: [bedroom, coast, forest, highway, industrial, inside city, kitchen, living room, mountain,
    office, open country, store, street, suburb, tall building]
