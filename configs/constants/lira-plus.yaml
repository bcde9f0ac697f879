format_version: 2
methods:
  lira-plus:
    settings:
      coefficients:
        zero_shot: {constant: -1.121, log_shots: -0.386, log_classes: 0.033, few_classes: -0.24, few_images: 0.005,
          empty_classes: 0.306, unevenness: 0.267, zero_shot_nll: -1.681, log_signal: -0.011, log_sets: -0.236}
        names: {constant: -0.258, log_shots: 0.255, log_classes: -0.088, few_classes: -1.111, few_images: -1.631,
          empty_classes: -0.331, unevenness: -0.603, zero_shot_nll: -0.351, log_signal: 0.494, log_sets: 0.143}
        images: {constant: 3.417, log_shots: 0.258, log_classes: 0.405, few_classes: -0.05, few_images: -0.064,
          empty_classes: -0.557, unevenness: 0.014, zero_shot_nll: 0.247, log_signal: -0.43, log_sets: 0.235}
        doubt: {constant: -1.055, log_shots: -0.184, log_classes: 0.173, few_classes: -0.513, few_images: -0.156,
          empty_classes: 0.259, unevenness: 0.327, zero_shot_nll: 0.058, log_signal: 0.419, log_sets: -0.074}
        reach: {constant: 0.693}
    pool_nll: 0.4404
    pool_accuracy: 83.9987
    ablations: {}
calibration:
  shots: [1, 2, 4, 8, 16, 32]
  episodes: 8
  queries: 32
  class_share: 1.0
  average: tasks
  ways: [2, 3, 4, 6, 10, 15, 25, 40, 100]
  confusable: 0.5
  misnamed: 0.05
  unbalanced: 0.1
  lopsided: 0.2
  empty: 0.07
  unnamed: 0.07
  fewer_sets: 0.2
  unlabelled: 0
  accuracy_guard: [0.01]
  backbones: [RN50, ViT-B-16, siglip2+dinov2]
  tasks: 7800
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
  caltech101: [face, leopard, motorbike, accordion, airplane, anchor, ant, barrel, bass, beaver, binocular,
    bonsai, brain, brontosaurus, buddha, butterfly, camera, cannon, car side, ceiling fan, cellphone,
    chair, chandelier, cougar body, cougar face, crab, crayfish, crocodile, crocodile head, cup, dalmatian,
    dollar bill, dolphin, dragonfly, electric guitar, elephant, emu, euphonium, ewer, ferry, flamingo,
    flamingo head, garfield, gerenuk, gramophone, grand piano, hawksbill, headphone, hedgehog, helicopter,
    ibis, inline skate, joshua tree, kangaroo, ketch, lamp, laptop, llama, lobster, lotus, mandolin, mayfly,
    menorah, metronome, minaret, nautilus, octopus, okapi, pagoda, panda, pigeon, pizza, platypus, pyramid,
    revolver, rhino, rooster, saxophone, schooner, scissors, scorpion, sea horse, snoopy, soccer ball,
    stapler, starfish, stegosaurus, stop sign, strawberry, sunflower, tick, trilobite, umbrella, watch,
    water lilly, wheelchair, wild cat, windsor chair, wrench, yin yang]
  cub100: [American Goldfinch, American Redstart, American Three toed Woodpecker, Anna Hummingbird, Baltimore
      Oriole, Barn Swallow, Bay breasted Warbler, Belted Kingfisher, Black and white Warbler, Black capped
      Vireo, Black footed Albatross, Black throated Sparrow, Blue Grosbeak, Blue Jay, Blue headed Vireo,
    Bobolink, Bohemian Waxwing, Bronzed Cowbird, Brown Creeper, Brown Pelican, Cactus Wren, Cape Glossy
      Starling, Cape May Warbler, Carolina Wren, Cedar Waxwing, Cerulean Warbler, Chestnut sided Warbler,
    Chuck will Widow, Clark Nutcracker, Common Yellowthroat, Downy Woodpecker, Eared Grebe, European Goldfinch,
    Evening Grosbeak, Fox Sparrow, Gadwall, Geococcyx, Glaucous winged Gull, Golden winged Warbler, Gray
      Catbird, Gray crowned Rosy Finch, Green Jay, Green Kingfisher, Green Violetear, Groove billed Ani,
    Heermann Gull, Henslow Sparrow, Hooded Merganser, Hooded Oriole, Horned Grebe, Horned Lark, Horned
      Puffin, Indigo Bunting, Ivory Gull, Lazuli Bunting, Le Conte Sparrow, Louisiana Waterthrush, Magnolia
      Warbler, Mallard, Mourning Warbler, Nashville Warbler, Orchard Oriole, Pacific Loon, Painted Bunting,
    Parakeet Auklet, Pied Kingfisher, Pied billed Grebe, Pigeon Guillemot, Pileated Woodpecker, Pine Grosbeak,
    Prairie Warbler, Purple Finch, Red bellied Woodpecker, Red breasted Merganser, Red cockaded Woodpecker,
    Red faced Cormorant, Red headed Woodpecker, Red winged Blackbird, Rock Wren, Rose breasted Grosbeak,
    Ruby throated Hummingbird, Rufous Hummingbird, Scarlet Tanager, Scissor tailed Flycatcher, Scott Oriole,
    Spotted Catbird, Summer Tanager, Tree Swallow, Tropical Kingbird, Vermilion Flycatcher, Western Grebe,
    Western Meadowlark, Whip poor Will, White Pelican, White breasted Kingfisher, White breasted Nuthatch,
    White crowned Sparrow, Wilson Warbler, Worm eating Warbler, Yellow headed Blackbird]
  digits: ['0', '1', '2', '3', '4', '5', '6', '7', '8', '9']
  dtd10: [banded, blotchy, braided, bubbly, bumpy, chequered, cobwebbed, cracked, crosshatched, crystalline]
  fashion_mnist: [T-shirt, ankle_boot, bag, coat, dress, pullover, sandal, shirt, sneaker, trouser]
  flowers102: [pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold,
    tiger lily, moon orchid, bird of paradise, monkshood, globe thistle, snapdragon, colt's foot, king
      protea, spear thistle, yellow iris, globe-flower, purple coneflower, peruvian lily, balloon flower,
    giant white arum lily, fire lily, pincushion flower, fritillary, red ginger, grape hyacinth, corn
      poppy, prince of wales feathers, stemless gentian, artichoke, sweet william, carnation, garden phlox,
    love in the mist, mexican aster, alpine sea holly, ruby-lipped cattleya, cape flower, great masterwort,
    siam tulip, lenten rose, barbeton daisy, daffodil, sword lily, poinsettia, bolero deep blue, wallflower,
    marigold, buttercup, oxeye daisy, common dandelion, petunia, wild pansy, primula, sunflower, pelargonium,
    bishop of llandaff, gaura, geranium, orange dahlia, pink-yellow dahlia, cautleya spicata, japanese
      anemone, black-eyed susan, silverbush, californian poppy, osteospermum, spring crocus, bearded iris,
    windflower, tree poppy, gazania, azalea, water lily, rose, thorn apple, morning glory, passion flower,
    lotus, toad lily, anthurium, frangipani, clematis, hibiscus, columbine, desert-rose, tree mallow,
    magnolia, cyclamen, watercress, canna lily, hippeastrum, bee balm, ball moss, foxglove, bougainvillea,
    camellia, mallow, mexican petunia, bromelia, blanket flower, trumpet creeper, blackberry lily]
  oxford_pets: [abyssinian, american bulldog, american pit bull terrier, basset hound, beagle, bengal,
    birman, bombay, boxer, british shorthair, chihuahua, egyptian mau, english cocker spaniel, english
      setter, german shorthaired, great pyrenees, havanese, japanese chin, keeshond, leonberger, maine
      coon, miniature pinscher, newfoundland, persian, pomeranian, pug, ragdoll, russian blue, saint bernard,
    samoyed, scottish terrier, shiba inu, siamese, sphynx, staffordshire bull terrier, wheaten terrier,
    yorkshire terrier]
  scene15: [bedroom, coast, forest, highway, industrial, inside city, kitchen, living room, mountain,
    office, open country, store, street, suburb, tall building]
