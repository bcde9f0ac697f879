"""The settings of the researcher's commands."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from lira_pl.settings.common import (
    DEFAULT_SHOTS,
    Distributed,
    Encoding,
    Fraction,
    Images,
    Location,
    Method,
    Precision,
    Seed,
    Settings,
    Several,
    Share,
    Tracking,
)

# Each limit is far above any real use, and stops a slip of the keyboard from running for ever.
MAX_SHOTS = 1_000_000
MAX_POOL_EPISODES = 10_000
MAX_BINS = 100_000

Shots = Annotated[int, Field(gt=0, le=MAX_SHOTS)]


class Naming(Settings):
    display_names: Several[str] | None = None
    """What tables and figures call a method, as in lira=LiRA-CLIP."""


class Subsets(Encoding):
    max_per_class: PositiveInt | None = None
    """Use a fixed random subset of each class's training images."""
    max_val: PositiveInt | None = None
    """Use a fixed random subset of the validation images."""
    max_test: PositiveInt | None = None
    """Use a fixed random subset of the test images."""


class Datasets(Subsets):
    data: Several[str] = ["digits"]
    """Benchmark names, folders, CSV manifests, dataset YAML files or .npz feature banks."""


class Evaluation(Naming, Tracking, Distributed, Datasets):
    methods: Several[Method] = Field(["zero-shot", "lira", "lira-plus"])  # type: ignore[list-item]
    """Names or class paths, each with optional settings, as in lira:kappa0=0.1."""
    shots: Several[Shots] | None = None
    """Support images a class. By default those of 1 2 4 8 16 32 that the data allows."""
    seeds: Several[Seed] = [1, 2, 3]
    """Each seed draws its own support sets."""
    tuning: Literal["none", "validation"] = "none"
    """validation runs the published searches on the validation split."""
    unlabelled: Literal["none", "test"] = "none"
    """test gives each episode its test images without their labels, for methods that use them."""
    constants: Several[Location] | None = None
    """Files from `lira calibrate`, in place of the shipped constants."""
    out: Location = Path("runs/eval")
    """The folder for results. Finished episodes in it are not run again."""
    force: bool = False
    """Run the episodes again even if they are finished, and replace their results."""
    save_predictions: bool = False
    """Write every test image's prediction to predictions.csv."""
    save_probabilities: bool = False
    """Also keep every test image's probability for every class, in one .npz file an episode."""
    wandb_mistakes: bool = False
    """Upload the most confident mistakes to W&B, with their images and paths."""


class Training(Evaluation):
    methods: Several[Method] = Field(["lira", "lira-f"])  # type: ignore[list-item]
    """Trainable methods are trained, and the others run beside them. With none, lira-f is added."""
    out: Location = Path("runs/train")
    """The folder for results and checkpoints. An interrupted run resumes from it."""


class Embedding(Distributed, Subsets):
    data: str
    """A benchmark name, a folder, a CSV manifest or a dataset YAML file."""
    out: Location
    """The .npz file to write."""


class Calibration(Datasets):
    methods: Several[str] = ["lira", "lira-literal"]
    """The methods to calibrate. Each must have constants of its own."""
    shots: Several[Shots] = list(DEFAULT_SHOTS)
    """The shots of the pool's tasks. Those that leave a dataset no queries are skipped."""
    episodes: Annotated[int, Field(gt=0, le=MAX_POOL_EPISODES)] = 4
    """Tasks for each dataset and number of shots."""
    queries: Shots = 16
    """Queries a class, from the training images outside the support set."""
    class_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of each dataset's classes in the pool. The others stay unseen."""
    average: Literal["tasks", "queries"] = "tasks"
    """What counts alike in the pool's NLL and accuracy. The paper's Eq. 18 has queries."""
    ways: Several[Annotated[int, Field(ge=2)]] | None = None
    """Draw tasks of each of these numbers of classes. By default a task has them all."""
    confusable: Share = 0.0
    """The share of tasks that are made of one class and those whose prompts are most like its."""
    misnamed: Share = 0.0
    """The share of tasks whose class names are made meaningless."""
    unbalanced: Share = 0.0
    """The share of tasks whose classes have from 1 to K images."""
    accuracy_guard: Several[NonNegativeFloat] = [0.01]
    """The accuracy that may be given up for NLL. Further values are stored as an ablation."""
    out: Location = Path("fusion.yaml")
    """The constants file to write."""


class Reporting(Naming):
    runs: Several[Location]
    """The --out folders of eval, train or overlap."""
    out: Location = Path("runs/report")
    """The folder for the report and its tables."""
    reference: str = "lira"
    """The method that the paired tests compare with each of the others."""


class Overlap(Tracking, Datasets):
    bins: Annotated[int, Field(ge=2, le=MAX_BINS)] = 200
    """Histogram bins, over the cosines that occur."""
    out: Location = Path("runs/overlap")
    """The folder for overlap.csv and the plots."""


class EncoderTraining(Tracking, Distributed, Images):
    data: Several[str]
    """Benchmarks, folders, manifests, or open_images. What `eval` would test on is left out."""
    backbone: str | None = "ViT-B-16"
    """A ViT backbone."""
    precision: Precision = "float32"
    """Below float32, training is in mixed precision."""
    variant: Literal["bottleneck", "lora", "dino"] = "bottleneck"
    """The supervised bottleneck, supervised LoRA, or the bottleneck trained without labels."""
    size: PositiveInt | None = None
    """The bottleneck's width (64), or LoRA's rank (16)."""
    max_images: PositiveInt | None = None
    """Train on a fixed random subset."""
    epochs: PositiveInt | None = None
    """By default 1, or 10 for dino."""
    batch_size: PositiveInt = 128
    """Images a step, over all devices."""
    micro_batch: PositiveInt | None = None
    """Images in memory at once on each device. By default 16, or 4 on a CPU unless for dino."""
    learning_rate: PositiveFloat | None = None
    """By default 5e-3, or 5e-5 for dino."""
    checkpoint_steps: PositiveInt = 10
    """Steps between checkpoints. The same command resumes from the last one."""
    teacher_momentum: Fraction = 0.9998
    """For dino."""
    local_crops: NonNegativeInt = 8
    """For dino: small crops of each image, beside the two large ones."""
    prototypes: PositiveInt = 65536
    """For dino: the outputs of its head."""
    seed: Seed = 0
    """Seeds the layers, the order of the images and the augmentation."""
    out: Location = Path("adapter.safetensors")
    """The adapter file to write. Checkpoints and the loss curve go in a folder beside it."""
