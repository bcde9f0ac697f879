"""The jobs behind the commands: the grid of episodes, global calibration and the rest."""
