"""Logistic regression by Newton's method, on Spector and Mazzeo's data from statsmodels."""

import numpy as np
from statsmodels.datasets import spector

from symloss_kernels import bce_with_logits

data = spector.load_pandas()
features = np.column_stack([np.ones(len(data.exog)), data.exog])
weights = np.zeros(features.shape[1])

for _ in range(10):
    # The kernel gives the derivatives in the logits; the chain rule takes them to the weights.
    gradient, hessian = bce_with_logits.grad_hess(features @ weights, data.endog, reduction="sum")
    weights -= np.linalg.solve(features.T @ (hessian[:, None] * features), features.T @ gradient)

for name, weight in zip(["constant", *data.exog.columns], weights, strict=True):
    print(f"{name:15}{weight:10.5f}")
print(f"log-likelihood {-bce_with_logits(features @ weights, data.endog, reduction='sum'):10.5f}")
