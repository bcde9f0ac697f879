"""What this processor and this build of torch can do."""

import platform

import torch

HAS_ONEDNN = (
    platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
)
