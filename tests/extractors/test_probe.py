import pytest
import torch
from seeded import noise
from torch import nn

from earmetrics import Probe

MODEL = nn.Sequential(nn.Unflatten(1, (1, 6, -1)), nn.Conv2d(1, 4, 2))


@pytest.mark.parametrize("axes", [(1, 2), [-3, -2]])
def test_several_feature_axes_are_flattened_together(axes):
    clip = noise(1, 60)
    expected = torch.stack([MODEL(clip)[0, :, :, time].flatten() for time in range(9)])
    torch.testing.assert_close(Probe(MODEL, ["1"], feature_axis=axes)(clip)["1"][0], expected)


@pytest.mark.parametrize("axes", [(), (1, -3), 4, (1, 2.0)])
def test_wrong_axes_are_named(axes):
    with pytest.raises(ValueError, match="`feature_axis` must"):
        Probe(MODEL, ["1"], feature_axis=axes)(noise(1, 60))
