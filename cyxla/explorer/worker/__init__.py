"""The process that compiles. It may be another project's interpreter, with nothing but jax.

So these modules reach each other by relative imports, under a name that `launch` makes up, and only
`native` and `sparsity` import cyxla: that interpreter's own.
"""


class Unavailable(Exception):
    """A stage cannot be had here, through no fault of the snippet's."""
