"""A cache of embeddings, keyed on the content of the audio."""

import hashlib
from collections.abc import Hashable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor

from earmetrics._networks.sharing import CACHES
from earmetrics._utils.runtime import float64_device, move_and_cast, to_host

# A sample's 32 bits times a multiplier, summed over a block, stay within the 53 bits in which float64 is exact.
_BLOCK, _MULTIPLIER_BITS, _HASHES = 1024, 12, 6


@cache
def _multipliers(device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    whole = torch.randint(2**_MULTIPLIER_BITS, (_HASHES, _BLOCK), generator=generator, device="cpu")
    return whole.double().to(device)


def fingerprints(clips: Sequence[Tensor]) -> list[bytes]:
    """A digest of every bit of each float32 clip.

    Each block of samples is reduced on its own device by random linear hashes, all of which two different blocks
    share with a probability of at most 2 ** -72. Only those sums reach the host.
    """
    sums = []
    for clip in clips:
        bits = F.pad(clip.detach().contiguous().view(torch.int32), (0, -len(clip) % _BLOCK))
        blocks = move_and_cast(bits, float64_device(clip.device), torch.float64).view(-1, _BLOCK)
        sums.append((_multipliers(blocks.device) @ blocks.T).long())
    return [
        hashlib.blake2b(part.tobytes(), salt=len(clip).to_bytes(8, "little"), digest_size=16).digest()
        for part, clip in zip(to_host(sums), clips, strict=True)
    ]


def as_number(digest: bytes) -> int:
    """A digest as a positive int64, for a metric's state."""
    return int.from_bytes(digest[:8], "little") >> 1 or 1


class EmbeddingCache:
    """Holds tensors up to a number of bytes, and drops the least recently used. Copies share it; a pickle is empty."""

    def __init__(self, capacity: float) -> None:
        self.entries: LRUCache[Hashable, Tensor] = LRUCache(capacity, getsizeof=lambda tensor: tensor.nbytes)
        self.get, self.clear = self.entries.get, self.entries.clear
        CACHES.add(self)

    def put(self, key: Hashable, tensor: Tensor) -> None:
        if tensor.nbytes <= self.entries.maxsize:
            self.entries[key] = tensor

    def __deepcopy__(self, memo: dict) -> EmbeddingCache:
        return self

    def __reduce__(self) -> tuple:
        return type(self), (self.entries.maxsize,)
