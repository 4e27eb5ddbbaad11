"""Losses that ask for a margin between scores or embeddings."""

import sympy as sp

import symloss as sl


def norm(vector: sp.Expr) -> sp.Expr:
    return sp.sqrt(sl.sum(vector**2))


@sl.loss(
    closed_grad=lambda score, label, margin: sp.Piecewise(
        (-label, label * score <= margin), (0, True)
    )
)
def hinge(score: sl.Real, label: sl.Sign, *, margin: sl.Real = 1.0) -> sp.Expr:
    """The support vector machine's loss."""
    return sp.Max(0, margin - label * score)


@sl.loss
def squared_hinge(score: sl.Real, label: sl.Sign, *, margin: sl.Real = 1.0) -> sp.Expr:
    """The square of the hinge, which has a continuous gradient."""
    return sp.Max(0, margin - label * score) ** 2


@sl.loss(
    closed_grad=lambda distance, label, margin: sp.Piecewise(
        (1, label > 0), (-1, distance <= margin), (0, True)
    )
)
def hinge_embedding(distance: sl.Real, label: sl.Sign, *, margin: sl.Real = 1.0) -> sp.Expr:
    """Draws similar pairs (+1) together, and pushes dissimilar ones (-1) a margin apart."""
    return sp.Piecewise((distance, sp.Eq(label, 1)), (sp.Max(0, margin - distance), True))


@sl.loss(wrt=("a", "b"))
def cosine_embedding(
    a: sl.Vector[sl.Real], b: sl.Vector[sl.Real], label: sl.Sign, *, margin: sl.Real = 0.0
) -> sp.Expr:
    """Aligns similar pairs (+1), and holds the cosine of dissimilar ones (-1) below a margin.

    A zero vector has cosine 0 and gradient 0.
    """
    has_angle = (norm(a) > 0) & (norm(b) > 0)
    cosine = sp.Piecewise((sl.sum(a * b) / (norm(a) * norm(b)), has_angle), (0, True))
    return sp.Piecewise((1 - cosine, sp.Eq(label, 1)), (sp.Max(0, cosine - margin), True))


@sl.loss(wrt=("anchor", "positive", "negative"))
def triplet_margin(
    anchor: sl.Vector[sl.Real],
    positive: sl.Vector[sl.Real],
    negative: sl.Vector[sl.Real],
    *,
    margin: sl.NonNegative = 1.0,
) -> sp.Expr:
    """Asks that the positive be nearer the anchor than the negative is, by a margin."""
    return sp.Max(0, norm(anchor - positive) - norm(anchor - negative) + margin)
