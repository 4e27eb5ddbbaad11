"""The rewrite rules, by the phase in which they apply. Within a phase, earlier rules win."""

from symloss.derive.rules import (
    algebra,
    cases,
    exponentials,
    logarithms,
    quotients,
    rows,
    sums,
    translate,
)

# Renames SymPy's functions and changes no formula: all that the reference values get.
TRANSLATE = translate.RULES
# Brings a formula into primitives. It is differentiated in this form.
LIFT = (
    *TRANSLATE,
    *rows.RULES,
    *cases.RULES,
    *sums.RULES,
    *logarithms.RULES,
    *exponentials.RULES,
    *algebra.NORMAL_FORM,
    *quotients.RULES,
)
# Cancels by algebra what differentiation leaves to cancel in floating point.
TIDY = (*LIFT, algebra.cancel_terms)
# For evaluation only: these forms would be worse to differentiate.
FINISH = (
    *LIFT,
    sums.difference_of_row_sums,
    sums.exact_target,
    exponentials.power_near_one,
    algebra.common_factor,
)
