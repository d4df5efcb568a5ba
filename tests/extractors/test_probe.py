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


def test_each_layer_has_its_own_axis():
    model, clip = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 4, 20, 10), nn.Linear(5, 3)), noise(1, 60)
    outputs = Probe(model, ["1", "2"], feature_axis={"2": -1, "1": 1})(clip)
    torch.testing.assert_close(outputs, {"1": model[:2](clip).mT, "2": model(clip)})


@pytest.mark.parametrize("axes", [{}, {"1": 1, "0": 1}])
def test_a_dict_of_axes_names_exactly_the_layers(axes):
    with pytest.raises(ValueError, match=r"must have the keys \['1'\]"):
        Probe(MODEL, ["1"], feature_axis=axes)
