"""A method as a function of one sample, for users' own Numba code.

- `function` makes the Numba function.
- `inline` writes an elementwise fast path, which LLVM inlines and vectorises in the user's loop.
- `runner` takes rows, and the samples that this fast path refuses, through the ordinary blocks.
- `sink` carries an error to where Numba can raise it, and `loops` chooses that place.

Import `function` only when it is asked for, since Numba's front end is slow to load.
"""
