"""A model of hearing, with no weights. docs/cochlea.md gives the reason for each step, and the evidence.

Sound becomes the loudness of 64 auditory bands every 10 ms. A token describes the 200 ms around a frame: each band's
mean loudness and slow movement, which a listener follows, and its flutter and tonality, of which only the amount is
heard.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat
from earmetrics._networks.kernels import linear, pack_weight, power_of
from earmetrics.extractors.base import Emit, Extractor, ExtractorOptions, Layer, Window

# A shorter frame changes more between hops, so that a delay of half a hop costs as much as faint noise.
_RATE, _FRAME, _HOP = 48000, 2048, 480
_BANDS, _LOWEST_HZ, _HIGHEST_HZ = 64, 50, 19000
_TOKEN_FRAMES, _BANDS_PER_TEXTURE = 20, 4
_GATE = 1e-4  # Frames this far under the loud ones do not count towards the clip's level.
_CPU_FRAMES, _ACCELERATOR_FRAMES = 128, 16384
_TINY = 1e-20


class Hearing(NamedTuple):
    """The constants that were chosen on listening tests. benchmarks/cochlea_tuning.py measures that choice.

    Attributes:
        exponent: Loudness is this power of a band's energy.
        floor_db: Energy this far under the clip's level is barely heard.
        movements: The number of cosines that describe a band's movement within a token. The k-th is at 2.5 k Hz.
        movement_gain: Their weight against the mean loudness.
        flutter_gain: That of the mean size of the change in loudness from frame to frame.
        tonality_gain: That of the loudness which a band owes to its peaks.
        centre: The loudness around which differences count most. A band at the clip's level has 1.
        radius: The token's constant last entry. It makes the cosine of two tokens fall with their distance.
    """

    exponent: float = 0.15
    floor_db: float = 70.0
    movements: int = 3
    movement_gain: float = 2.0
    flutter_gain: float = 9.0
    tonality_gain: float = 7.5
    centre: float = 0.6
    radius: float = 5.0


def check(options: ExtractorOptions) -> None:
    if options.weights is not None or options.dtype != torch.float32:
        raise ValueError("`weights` and `dtype` do not apply to cochlea, which has no weights and runs in float32.")


class Cochlea(Extractor):
    audio_format = AudioFormat(_RATE, is_assumed=False)
    band = _LOWEST_HZ, _HIGHEST_HZ
    layers = range(1, 2)
    step_seconds = _HOP / _RATE
    lead_steps = _TOKEN_FRAMES // 2

    def __init__(self, _options: ExtractorOptions | None, device: torch.device, hearing: Hearing | None = None) -> None:
        self.device, self.hearing = device, hearing or Hearing()
        filters, sensitivity = _auditory_filters()
        self.energy_filters = pack_weight((filters * sensitivity).float().to(device))
        # Scaled so that a flat spectrum's magnitudes, summed and then squared, give its energy.
        magnitudes = filters * (sensitivity / filters.sum(1, keepdim=True)).sqrt()
        self.magnitude_filters = pack_weight(magnitudes.float().to(device))
        self.taper = torch.hann_window(_FRAME, device=device)
        phase = (torch.arange(_TOKEN_FRAMES, device=device) + 0.5) * math.pi / _TOKEN_FRAMES
        self.cosines = (torch.arange(1 + self.hearing.movements, device=device) * phase[:, None]).cos() / _TOKEN_FRAMES
        self.cosines[:, 1:] *= math.sqrt(2) * self.hearing.movement_gain

    def windows(self, clip: Tensor) -> Iterator[Window]:
        yield Window(clip, len(clip) // _HOP)

    def encode(self, windows: Sequence[Window], layers: Sequence[Layer], emit: Emit) -> None:
        emit(1, [self.tokens(self.energies(window.data)) for window in windows])

    def energies(self, clip: Tensor) -> Tensor:
        """(2, frames, bands): each band's energy, and what it would be if its magnitudes were evenly spread."""
        # The level is divided out later. Doing so roughly now keeps very quiet clips within float32's range.
        taper = self.taper / clip.detach().abs().max().clamp(min=_TINY)
        frames = F.pad(clip, (_FRAME // 2, _FRAME // 2)).unfold(0, _FRAME, _HOP)
        parts = []
        for part in frames.split(_CPU_FRAMES if clip.is_cpu else _ACCELERATOR_FRAMES):
            power = power_of(torch.fft.rfft(part * taper))
            evened = linear((power + _TINY).sqrt(), self.magnitude_filters).square()
            parts.append(torch.stack([linear(power, self.energy_filters), evened]))
        return torch.cat(parts, 1)

    def tokens(self, energies: Tensor) -> Tensor:
        """A token for every frame, and for those of the silence on either side that reach the clip."""
        hearing = self.hearing
        floor = 10 ** (-hearing.floor_db / 10)
        compressed = ((energies / _level(energies[0]) + floor).log() * hearing.exponent).exp()
        silence = floor**hearing.exponent
        loudness, evened = F.pad((compressed - silence) / (1 - silence), (0, 0, _TOKEN_FRAMES, _TOKEN_FRAMES))

        flutter = loudness.diff(dim=0, prepend=loudness[:1]).abs()
        texture = torch.cat([hearing.flutter_gain * flutter, hearing.tonality_gain * (loudness - evened)], 1)
        texture = texture.unflatten(1, (-1, _BANDS_PER_TEXTURE)).sum(2) / math.sqrt(_BANDS_PER_TEXTURE)

        shapes = self.cosines.T @ loudness.unfold(0, _TOKEN_FRAMES, 1).mT
        mean, movement = shapes[:, 0] - hearing.centre, shapes[:, 1:].flatten(1)
        mean_texture = texture.unfold(0, _TOKEN_FRAMES, 1).mean(2)
        return torch.cat([mean, movement, mean_texture, mean.new_full((len(mean), 1), hearing.radius)], 1)

    def importance(self, tokens: Tensor) -> Tensor:
        """The root of a token's loudness, so that pauses neither help nor hurt. The last entry gives its scale."""
        loudness = tokens[:, :_BANDS].mean(1) * self.hearing.radius / tokens[:, -1] + self.hearing.centre
        return (loudness.clamp(min=0) + 1e-6).sqrt()


def _level(energy: Tensor) -> Tensor:
    """The mean energy of a band while the clip sounds, so that neither gain nor added silence changes a token."""
    frames = energy.mean(1) + _TINY
    loud = (frames * (frames / frames.sum())).sum()
    sounding = frames / (frames + _GATE * loud)
    return (frames * sounding).sum() / sounding.sum() + 1e-6


def _auditory_filters() -> tuple[Tensor, Tensor]:
    """Fourth-order gammatone filters as (bands, bins) power responses, and the outer ear's (bands, 1) sensitivity."""
    # Glasberg and Moore's bandwidth is 24.7 Hz times this stretch. Bands are evenly spaced in its logarithm.
    low, high = (math.log10(1 + 0.00437 * hertz) for hertz in (_LOWEST_HZ, _HIGHEST_HZ))
    stretch = torch.logspace(low, high, _BANDS, dtype=torch.float64, device="cpu")[:, None]
    centres = (stretch - 1) / 0.00437
    bins = torch.fft.rfftfreq(_FRAME, 1 / _RATE, dtype=torch.float64, device="cpu")
    filters = (1 + ((bins - centres) / (1.019 * 24.7 * stretch)).square()) ** -4
    filters[:, :2] = 0  # A constant offset is silent, and the taper spreads it over these two bins.
    # Terhardt's threshold of hearing, flattened at both ends as the ear's response is at listening levels.
    khz = centres / 1000
    threshold_db = 0.6 * 3.64 * khz**-0.8 - 6.5 * (-0.6 * (khz - 3.3) ** 2).exp() + 0.3e-3 * khz**4
    return filters.where(filters > 1e-15, 0), 10 ** (-threshold_db / 10)
