"""What the decoder predicts, with all of its supervised outputs stacked."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Outputs:
    """The second axis is the selection's output if any, the initial queries', and each layer's."""

    logits: Tensor  # [B, O, Q, classes] float32
    boxes: Tensor  # [B, O, Q, 4 or 5], in fractions of the canvas
    embeddings: Tensor | None  # [B, O, Q, C], whose products with mask features are mask logits

    def queries(self, chosen: slice) -> "Outputs":
        embeddings = None if self.embeddings is None else self.embeddings[:, :, chosen]
        return Outputs(self.logits[:, :, chosen], self.boxes[:, :, chosen], embeddings)
