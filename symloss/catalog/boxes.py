"""Losses between boxes."""

import sympy as sp

import symloss as sl


def _spans(a: sp.Expr, a_size: sp.Expr, b: sp.Expr, b_size: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The lengths of two intervals' intersection and of their hull."""
    lows, highs = (a - a_size / 2, b - b_size / 2), (a + a_size / 2, b + b_size / 2)
    return sp.Max(0, sp.Min(*highs) - sp.Max(*lows)), sp.Max(*highs) - sp.Min(*lows)


@sl.loss(wrt=("x", "y", "width", "height"))
def ciou(
    x: sl.Real,
    y: sl.Real,
    width: sl.Positive,
    height: sl.Positive,
    target_x: sl.Real,
    target_y: sl.Real,
    target_width: sl.Positive,
    target_height: sl.Positive,
) -> sp.Expr:
    """Complete intersection over union (Zheng et al., 2020), of boxes given by centre and size.

    The weight of the aspect ratio's term is differentiated too.
    """
    shared_width, outer_width = _spans(x, width, target_x, target_width)
    shared_height, outer_height = _spans(y, height, target_y, target_height)
    shared = shared_width * shared_height
    iou = shared / (width * height + target_width * target_height - shared)
    distance = ((x - target_x) ** 2 + (y - target_y) ** 2) / (outer_width**2 + outer_height**2)
    aspect = 4 / sp.pi**2 * (sp.atan(target_width / target_height) - sp.atan(width / height)) ** 2
    return 1 - iou + distance + aspect**2 / (1 - iou + aspect)
