"""`lira train-encoder`."""

from lira_pl.experiments.encoder_training import train_encoder
from lira_pl.settings.encoders import EncoderTraining


def run(settings: EncoderTraining) -> None:
    train_encoder(settings)
