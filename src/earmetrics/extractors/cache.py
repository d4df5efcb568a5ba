"""A cache of embeddings, keyed on the content of the audio."""

import hashlib
from collections.abc import Hashable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from cachetools import LRUCache
from torch import Tensor

from earmetrics._networks.sharing import CACHES

_BLOCK = 4096


@cache
def _multipliers(device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-(2**63), 2**63 - 1, (2, _BLOCK), generator=generator, device="cpu").to(device)


def fingerprints(clips: Sequence[Tensor]) -> list[bytes]:
    """A digest of every bit of each float32 clip.

    Each block of samples is reduced on its own device by two random linear hashes modulo 2 ** 64, which two
    different blocks share with a probability under 2 ** -64. Only those sums reach the host.
    """
    sums = []
    for clip in clips:
        blocks = F.pad(clip.detach().contiguous().view(torch.int32), (0, -len(clip) % _BLOCK)).view(-1, _BLOCK).long()
        sums.append(torch.cat([(blocks * row).sum(1) for row in _multipliers(clip.device)]))
    on_host = torch.cat(sums).cpu().split([len(part) for part in sums])
    return [
        hashlib.blake2b(part.numpy().tobytes(), salt=len(clip).to_bytes(8, "little"), digest_size=16).digest()
        for part, clip in zip(on_host, clips, strict=True)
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

    def __deepcopy__(self, memo: dict) -> "EmbeddingCache":
        return self

    def __reduce__(self) -> tuple:
        return type(self), (self.entries.maxsize,)
