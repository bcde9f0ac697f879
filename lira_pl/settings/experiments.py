"""The settings of the researcher's commands."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from lira_pl.settings.common import (
    DEFAULT_SHOTS,
    Distributed,
    Encoding,
    Location,
    Method,
    Seed,
    Settings,
    Several,
    Share,
    Tracking,
)
from lira_pl.settings.scoring import Scoring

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


class SupportOptions(Settings):
    base_to_new: bool = False
    """Fit on the first half of the classes, and test each half among its own classes."""
    imbalance: Annotated[FiniteFloat, Field(ge=1)] = 1.0
    """The largest class has K shots, and the smallest this many times fewer, but at least one."""
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the support images that get another class's label, such as 0.1."""


class Choosing(Settings):
    objective: str | None = None
    """The metric on the validation split that chooses among a sweep. By default, accuracy."""


class Evaluation(Naming, Tracking, Distributed, Scoring, Choosing, SupportOptions, Datasets):
    test_data: Several[str] | None = None
    """Further datasets to test on without fitting again. Their classes are matched by name."""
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


class TrainingRun(Evaluation):
    methods: Several[Method] = Field(["lira", "lira-f"])  # type: ignore[list-item]
    """Trainable methods are trained, and the others run beside them. With none, lira-f is added."""
    out: Location = Path("runs/train")
    """The folder for results and checkpoints. An interrupted run resumes from it."""


class CalibrationRun(Datasets):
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
    lopsided: Share = 0.0
    """The share of tasks in which some classes have K images and the others have one."""
    empty: Share = 0.0
    """The share of tasks in which some classes have no image. Only some methods allow that."""
    unnamed: Share = 0.0
    """The share of tasks in which some or all classes have a name that cannot be read."""
    fewer_sets: Share = 0.0
    """The share of tasks that keep only some of the backbone's further feature sets."""
    unlabelled: NonNegativeInt = 0
    """The most test images to give each task as its pile. Their labels are not read."""
    accuracy_guard: Several[NonNegativeFloat] = [0.01]
    """The accuracy that may be given up for NLL. Further values are stored as an ablation."""
    out: Location = Path("fusion.yaml")
    """The constants file to write."""


class Reporting(Choosing, Naming):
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
