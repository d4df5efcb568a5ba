"""A model of hearing, with no weights. docs/cochlea.md gives the reason for each step, and the evidence.

Sound becomes the loudness of 64 auditory bands every 10 ms. A token describes the 200 ms around a frame: each band's
mean loudness and slow movement, which a listener follows; its flutter and tonality, of which only the amount is heard;
the pitch classes that are held; and how the two ears differ.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.kernels import linear, pack_weight, power_of
from earmetrics._utils.ragged import budget, is_real
from earmetrics.extractors.base import Extractor, ExtractorOptions, Layer, Tokens

# A shorter frame changes more between hops, so that a delay of half a hop costs as much as faint noise.
_RATE, _FRAME, _HOP = 48000, 2048, 480
_BANDS, _LOWEST_HZ, _HIGHEST_HZ = 64, 50, 19000
_TOKEN_FRAMES = 20
_TOKENS_AT_ONCE = 16  # In one matrix product, which spares a copy of every frame for each token that holds it.
_TEXTURES, _PLACES = 16, 4  # Fine detail and direction are summed into so many groups of bands.
_PHASE_BANDS = 28  # The ears compare phase only up to about 1.5 kHz.
_STEREO_SIZE = 3 * _TEXTURES + 2 * _PLACES
_NOTES = range(48, 120)
_GATE = 1e-4  # Frames this far under the loud ones do not count towards the clip's level.
_CLICK_FRAMES = 10  # So many of the loudest count as no louder than the next.
_FAINTEST_SIDE = 1e-3  # A side signal with less of the energy than this is barely heard.
_TINY = 1e-20


class Hearing(NamedTuple):
    """The constants that were chosen on listening tests. benchmarks/cochlea_tuning.py measures that choice.

    Attributes:
        exponent: Loudness is this power of a band's energy.
        floor_db: Energy this far under the clip's level is barely heard.
        movements: The number of cosines that describe a band's movement within a token. The k-th is at 2.5 k Hz.
        movement_gain: Their weight against the mean loudness.
        middle_gain: What the middle bands' loudness and movement weigh more than the outermost.
        flutter_gain: That of the mean size of the bend in loudness from frame to frame.
        tonality_gain: That of the loudness which a band owes to its peaks.
        pitch_gain: That of the pitch classes.
        place_gain: That of the ears' differences in level and phase, and of the side signal.
        diffuseness_gain: That of the share of a band that comes from no one direction.
        wander_gain: That of the mean size of the change in the ears' difference in level.
        centre: The loudness around which differences count most. A band at the clip's level has 1.
        radius: The token's constant last entry. It makes the cosine of two tokens fall with their distance.
    """

    exponent: float = 0.14
    floor_db: float = 50.0
    movements: int = 3
    movement_gain: float = 1.9
    middle_gain: float = 0.7
    flutter_gain: float = 5.0
    tonality_gain: float = 8.0
    pitch_gain: float = 32.0
    place_gain: float = 0.35
    diffuseness_gain: float = 0.6
    wander_gain: float = 3.3
    centre: float = 0.6
    radius: float = 5.5


def check(options: ExtractorOptions) -> None:
    if options.weights is not None or options.dtype != torch.float32:
        raise ValueError("`weights` and `dtype` do not apply to cochlea, which has no weights and runs in float32.")


class Energies(NamedTuple):
    """What the spectra leave, each as (clips, frames, ...) and in units of the clip's level.

    Attributes:
        bands: Each band's energy, as the mean of both ears.
        evened: What that would be if the band's magnitudes were evenly spread.
        classes: The energy of the twelve pitch classes.
        ears: For stereo, the bands' energies in left, right, left - right and left + i right.
    """

    bands: Tensor
    evened: Tensor
    classes: Tensor
    ears: Sequence[Tensor]


class Cochlea(Extractor):
    audio_format = AudioFormat(_RATE, is_assumed=False, channels=2)
    band = _LOWEST_HZ, _HIGHEST_HZ
    layers = range(1, 2)
    step_seconds = _HOP / _RATE
    lead_steps = _TOKEN_FRAMES // 2
    stride = 7

    def __init__(self, _options: ExtractorOptions | None, device: torch.device, hearing: Hearing | None = None) -> None:
        self.device, self.hearing = device, (hearing := hearing or Hearing())
        filters, sensitivity = _auditory_filters()
        self.energy_filters = pack_weight(torch.cat([filters * sensitivity, _pitch_filters()]).float().to(device))
        # Scaled so that a flat spectrum's magnitudes, summed and then squared, give its energy.
        magnitudes = filters * (sensitivity / filters.sum(1, keepdim=True)).sqrt()
        self.magnitude_filters = pack_weight(magnitudes.float().to(device))
        self.taper = torch.hann_window(_FRAME, device=device)
        phase = (torch.arange(_TOKEN_FRAMES, device=device) + 0.5) * math.pi / _TOKEN_FRAMES
        cosines = (torch.arange(1 + hearing.movements, device=device)[:, None] * phase).cos() / _TOKEN_FRAMES
        cosines[1:] *= math.sqrt(2) * hearing.movement_gain
        self.cosines = torch.cat([F.pad(cosines, (k, _TOKENS_AT_ONCE - 1 - k)) for k in range(_TOKENS_AT_ONCE)])
        # As in the importance of bands for understanding speech, the arch peaks near 2 kHz.
        arch = torch.linspace(0, math.pi, _BANDS, device=device).sin()
        self.importance = 1 + hearing.middle_gain * (arch - arch.mean())

    def __call__(self, batch: Batch, layers: Sequence[Layer]) -> dict[Layer, Tokens]:
        frames = self.frames(batch)
        return {1: self.tokens(self.energies(batch.samples, frames), frames)}

    def frames(self, batch: Batch) -> list[int]:
        return [1 + length // _HOP for length in batch.lengths]

    def energies(self, clips: Tensor, frames: Sequence[int]) -> Energies:
        """Of (clips, one or two channels, time), with a token's length of silence on either side."""
        # The level is divided out later. Doing so roughly now keeps very quiet clips within float32's range.
        taper = self.taper / clips.detach().abs().amax((1, 2), keepdim=True).clamp(min=_TINY)[..., None]
        framed = F.pad(clips, (_FRAME // 2, _FRAME // 2)).unfold(2, _FRAME, _HOP)
        parts = framed.split(max(1, budget(self.device) // (8 * _FRAME * clips.shape[:2].numel())), 2)
        found = torch.cat([self._filtered(part * taper) for part in parts], 1)
        found = found * is_real(frames, found.shape[1], self.device)[..., None]
        after = _TOKEN_FRAMES + -(found.shape[1] + _TOKEN_FRAMES + 1) % _TOKENS_AT_ONCE
        found = F.pad(found / _level(found[..., :_BANDS]), (0, 0, _TOKEN_FRAMES, after))
        bands, classes, evened, *ears = found.split([_BANDS, 12, _BANDS] + [_BANDS] * 4 * (clips.shape[1] - 1), 2)
        return Energies(bands, evened, classes, ears)

    def _filtered(self, frames: Tensor) -> Tensor:
        spectra, ears = torch.fft.rfft(frames), []
        if frames.shape[1] == 2:
            left, right = spectra.unbind(1)
            ears = [linear(power_of(torch.add(left, right, alpha=turn)), self.energy_filters) for turn in (-1, 1j)]
        power = power_of(spectra)
        energies = linear(power, self.energy_filters)
        ears = [x[..., :_BANDS] for x in (*energies.unbind(1), *ears)] if ears else []
        energy, power = (x[:, 0].lerp(x[:, 1], 0.5) if ears else x[:, 0] for x in (energies, power))
        return torch.cat([energy, linear(power.add_(_TINY).sqrt_(), self.magnitude_filters).square(), *ears], 2)

    def tokens(self, energies: Energies, frames: Sequence[int]) -> Tokens:
        """A token for every frame, and for those of the silence on either side that reach the clip."""
        hearing, floor = self.hearing, 10 ** (-self.hearing.floor_db / 10)
        silence = floor**hearing.exponent
        compressed = (torch.stack([energies.bands, energies.evened]).add_(floor).log() * hearing.exponent).exp()
        loudness, evened = (compressed - silence) / (1 - silence)
        total = loudness.mean(2, keepdim=True).clamp(min=0) + 1e-6

        bend = F.pad(loudness.diff(2, dim=1), (0, 0, 1, 1)).abs()
        texture = torch.cat([hearing.flutter_gain * bend, hearing.tonality_gain * (loudness - evened)], 2)
        classes = energies.classes / (energies.classes.sum(2, keepdim=True) + floor)
        parts = [total, (classes - classes.mean(2, keepdim=True)) * total.sqrt(), _grouped(texture, 2 * _TEXTURES)]
        parts += self._stereo(*energies.ears, loudness=loudness, floor=floor) if energies.ears else []
        means = torch.cat(parts, 2).unfold(1, _TOKEN_FRAMES, 1).mean(3)
        total, pitch, rest = means.tensor_split([1, 13], 2)
        # Only classes that stand out and are held keep a length. Noise and the glides of speech have next to none.
        pitch = pitch * (hearing.pitch_gain * torch.linalg.vector_norm(pitch, dim=2, keepdim=True))

        centred = (loudness - hearing.centre) * self.importance
        shapes = self.cosines @ centred.unfold(1, self.cosines.shape[1], _TOKENS_AT_ONCE).mT
        shapes = shapes.view(*total.shape[:2], -1)
        end = F.pad(torch.full_like(total, hearing.radius), (0 if energies.ears else _STEREO_SIZE, 0))
        counts = [count + _TOKEN_FRAMES + 1 for count in frames]
        # By the root of its loudness, so that pauses neither help nor hurt.
        weights = total[..., 0].sqrt() * is_real(counts, total.shape[1], self.device)
        return Tokens(torch.cat([shapes, pitch, rest, end], 2), weights, counts)

    def _stereo(
        self, left: Tensor, right: Tensor, side: Tensor, turned: Tensor, *, loudness: Tensor, floor: float
    ) -> list[Tensor]:
        """How the ears differ in each frame. All of it is zero where they hear the same."""
        hearing, both = self.hearing, left + right
        level, phase, width = torch.stack([left - right, turned - both, side]) / (both + 2 * floor)
        # These three place a single source on a sphere. Sound from several directions lies inside it.
        diffuseness = width * (2 - width) - level.square() - phase.square()
        wander = level.diff(dim=1, prepend=level[:, :1]).abs()
        width = (width + _FAINTEST_SIDE).sqrt() - math.sqrt(_FAINTEST_SIDE)
        return [
            _grouped(level * loudness, _PLACES) * hearing.place_gain,
            _grouped((phase * loudness)[..., :_PHASE_BANDS], _PLACES) * hearing.place_gain,
            _grouped(width * loudness, _TEXTURES) * hearing.place_gain,
            _grouped(diffuseness.square() * loudness, _TEXTURES) * hearing.diffuseness_gain,
            _grouped(wander * loudness, _TEXTURES) * hearing.wander_gain,
        ]


def _grouped(bands: Tensor, groups: int) -> Tensor:
    """Sums of neighbouring bands, scaled so that a change in all of them keeps its length."""
    return bands.unflatten(2, (groups, -1)).sum(3) * math.sqrt(groups / bands.shape[2])


def _level(energy: Tensor) -> Tensor:
    """The mean energy of a band while each clip sounds. Neither gain, added silence nor a click changes it."""
    frames = energy.mean(2, keepdim=True) + _TINY
    loudest = F.pad(frames, (0, 0, 0, _CLICK_FRAMES)).topk(_CLICK_FRAMES, 1).values
    frames = frames.minimum(loudest[:, -1:] + _GATE * loudest[:, :1])
    loud = (frames * (frames / frames.sum(1, keepdim=True))).sum(1, keepdim=True)
    sounding = frames / (frames + _GATE * loud)
    return (frames * sounding).sum(1, keepdim=True) / sounding.sum(1, keepdim=True) + 1e-8


def _pitch_filters() -> Tensor:
    """(12, bins): each class's mean power over a semitone, or over a bin where that is wider, summed over octaves."""
    bins = torch.arange(_FRAME // 2 + 1, dtype=torch.float64, device="cpu").clamp(min=0.1)
    pitches, widths = 69 + 12 * (bins * _RATE / _FRAME / 440).log2(), (12 * (1 + 1 / bins).log2()).clamp(min=1)
    triangles = (1 - (pitches - bins.new_tensor(_NOTES)[:, None]).abs() / widths).clamp(min=0) * (bins > 1)
    return (triangles / triangles.sum(1, keepdim=True)).unflatten(0, (-1, 12)).sum(0)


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
