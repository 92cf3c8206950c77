"""DINOv3's rotary position embedding, which turns each channel with its partner half a head on."""

import torch
import torch.nn.functional as F
from torch import Size, Tensor

from sage.ops.forms import Forms


def rotary_table(timms: Tensor, prefix: int) -> Tensor:
    """From timm's [patches, 2 D] sines and cosines, [1, prefix + patches, 2, D] factors for each
    channel and for its partner. The prefix tokens' rows turn nothing."""
    sines, cosines = timms.chunk(2, -1)
    low, high = sines.chunk(2, -1)
    padding = (0, 0, prefix, 0)
    factors = F.pad(cosines, padding, value=1), F.pad(torch.cat([-low, high], -1), padding)
    return torch.stack(factors, 1)[None]


def plain(joined: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    own, partners = table.detach().to(joined.dtype).split(1, 2)
    *parts, value = joined.unbind(2)
    swapped = (part.unflatten(-1, (2, -1)).flip(-2).flatten(-2) for part in parts)
    return *(
        torch.addcmul(a * own, b, partners) for a, b in zip(parts, swapped, strict=True)
    ), value


forms = Forms(
    "Rotary embedding",
    plain,
    {"cuda": f"{__name__}.fused:rotate"},
    (Size([2, 5, 3, 3, 16]), Size([1, 5, 2, 16])),
)


def rotate(joined: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    """The turned queries and keys, and the values, from [B, N, 3, heads, D].

    `table` is [B or 1, N, 2, D] rows of a `rotary_table`.
    """
    return forms.on(joined.device)(joined, table)
