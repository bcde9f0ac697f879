"""torchmetrics classes over the pure functions of `lira_pl.metrics.functional`."""

from lira_pl.metrics.classification import (
    AECE,
    AURC,
    ECE,
    NLL,
    Accuracy,
    BalancedAccuracy,
    Brier,
    ClasswiseECE,
    FailureAUROC,
    MacroF1,
    ReliableCoverage,
    SelectedAccuracy,
    SetQuality,
    SignedGap,
    standard_metrics,
)
from lira_pl.metrics.overlap import IntraModalOverlap

__all__ = [
    "AECE",
    "AURC",
    "ECE",
    "NLL",
    "Accuracy",
    "BalancedAccuracy",
    "Brier",
    "ClasswiseECE",
    "FailureAUROC",
    "IntraModalOverlap",
    "MacroF1",
    "ReliableCoverage",
    "SelectedAccuracy",
    "SetQuality",
    "SignedGap",
    "standard_metrics",
]
