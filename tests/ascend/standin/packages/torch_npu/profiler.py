from enum import Enum

import torch

ProfilerActivity = Enum("ProfilerActivity", ["CPU", "NPU"])


def profile(*, activities):
    assert set(activities) == set(ProfilerActivity)
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
