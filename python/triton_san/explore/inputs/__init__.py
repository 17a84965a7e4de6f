"""The families of inputs. Each module declares a `FAMILY`, and among equal ranks the earlier one goes first."""

from triton_san.explore.inputs import layouts, production, sizes, values

FAMILIES = [module.FAMILY for module in (layouts, values, production, sizes)]
