# What `--protocol` sets. A flag such as --views still wins.
default: {views: 0, crop_area: 0.5, centre_crop: true, raw_prototypes: false, underscores: false}
clap: {views: 20, crop_area: 0.08, centre_crop: false, raw_prototypes: true, underscores: true}
tip: {views: 10, crop_area: 0.5, centre_crop: false, raw_prototypes: false, underscores: false}
