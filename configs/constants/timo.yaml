format_version: 1
methods:
  timo:
    settings: {alpha: 76.1093, scale: 0.0186, exponent: 0.5}
    pool_nll: 0.5813
    pool_accuracy: 82.3053
    ablations: {}
calibration:
  shots: [1, 2, 4, 8, 16, 32]
  episodes: 4
  queries: 16
  class_share: 1.0
  average: tasks
  ways: null
  confusable: 0.0
  misnamed: 0.0
  unbalanced: 0.0
  accuracy_guard: [0.01]
  backbones: [RN50]
  tasks: 104
pool:
  oxford_pets: [abyssinian, american bulldog, american pit bull terrier, basset hound, beagle, bengal,
    birman, bombay, boxer, british shorthair, chihuahua, egyptian mau, english cocker spaniel, english
      setter, german shorthaired, great pyrenees, havanese, japanese chin, keeshond, leonberger, maine
      coon, miniature pinscher, newfoundland, persian, pomeranian, pug, ragdoll, russian blue, saint bernard,
    samoyed, scottish terrier, shiba inu, siamese, sphynx, staffordshire bull terrier, wheaten terrier,
    yorkshire terrier]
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
  dtd10: [banded, blotchy, braided, bubbly, bumpy, chequered, cobwebbed, cracked, crosshatched, crystalline]
  scene15: [bedroom, coast, forest, highway, industrial, inside city, kitchen, living room, mountain,
    office, open country, store, street, suburb, tall building]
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
