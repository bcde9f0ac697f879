"""`lira train-encoder`."""

from lira_pl.cli.launching import quiet_lightning
from lira_pl.experiments.encoder_training import train_encoder
from lira_pl.settings.encoders import EncoderTraining


def run(settings: EncoderTraining) -> None:
    quiet_lightning()
    train_encoder(settings)
