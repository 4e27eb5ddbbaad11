"""The rewrite rules, by the phase in which they apply. Within a phase, earlier rules win."""

from symloss.derive.rules import (
    algebra,
    cancellation,
    cases,
    exponentials,
    logarithms,
    removable,
    row_sums,
    second_index,
    special,
    translate,
)

# Renames SymPy's functions and changes no formula: all that the reference values get.
TRANSLATE = translate.RULES
# Brings a formula into primitives. It is differentiated in this form.
LIFT = (
    *TRANSLATE,
    *row_sums.RULES,
    *cases.RULES,
    *second_index.RULES,
    *cancellation.RULES,
    *logarithms.RULES,
    *exponentials.RULES,
    *special.RULES,
    *algebra.NORMAL_FORM,
    *removable.RULES,
)
# Cancels by algebra what differentiation leaves to cancel in floating point.
TIDY = (*LIFT, algebra.cancel_terms)
# For evaluation only: these forms would be worse to differentiate.
FINISH = (
    *LIFT,
    cancellation.difference_of_row_sums,
    cancellation.exact_target,
    exponentials.power_near_one,
    algebra.common_factor,
)
