"""From TileLang's `PrimFunc`, as its author wrote it, to our IR.

The threads of a block run in step, as the lanes of one axis, and a branch that they disagree on becomes a mask. A
`T.Parallel` loop and a tile operation have axes of their own instead. Nothing here depends on TileLang's layouts.
"""
