"""Drop-ins for the losses of `torch.nn.functional`.

Each passes `rounded` the arguments from which PyTorch's own function takes its result's dtype.
"""

from symloss.integrations.torch.functional.binary import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    multilabel_soft_margin_loss,
)
from symloss.integrations.torch.functional.classes import (
    cross_entropy,
    linear_cross_entropy,
    nll_loss,
)
from symloss.integrations.torch.functional.distributions import (
    gaussian_nll_loss,
    kl_div,
    poisson_nll_loss,
)
from symloss.integrations.torch.functional.margins import (
    cosine_embedding_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multi_margin_loss,
    multilabel_margin_loss,
    soft_margin_loss,
    triplet_margin_loss,
)
from symloss.integrations.torch.functional.residuals import (
    huber_loss,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "linear_cross_entropy",
    "margin_ranking_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "triplet_margin_loss",
]
