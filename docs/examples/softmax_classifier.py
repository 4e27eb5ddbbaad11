"""A softmax classifier by gradient descent with momentum, on scikit-learn's digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from symloss_kernels import cross_entropy

pixels, digits = load_digits(return_X_y=True)
features = np.column_stack([np.ones(len(pixels)), pixels / 16]).astype(np.float32)
train, test, train_digits, test_digits = train_test_split(features, digits, random_state=0)

weights = np.zeros((features.shape[1], 10), np.float32)
velocity = np.zeros_like(weights)
for step in range(301):
    loss, gradient = cross_entropy.value_and_grad(train @ weights, train_digits)
    velocity = 0.9 * velocity - 0.5 * train.T @ gradient
    weights += velocity
    if step % 100 == 0:
        print(f"step {step:3}  loss {loss:.4f}")

print(f"test accuracy {np.mean((test @ weights).argmax(axis=1) == test_digits):.3f}")
