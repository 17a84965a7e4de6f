"""The families of inputs. Each module declares a `FAMILY`, and among equal ranks the earlier one goes first.

The ranks put one input of each kind before a second of any, in the order of what triggers real bugs: odd sizes,
then options, types and values, and only then layouts and production sizes.
"""

from triton_san.explore.inputs import (
    contexts,
    dtypes,
    gradients,
    layouts,
    options,
    production,
    sizes,
    tables,
    thresholds,
    values,
)

FAMILIES = [
    module.FAMILY
    for module in (sizes, gradients, options, dtypes, tables, values, layouts, production, thresholds, contexts)
]
