"""Read and change JSON of any size in short steps, without building the values that it holds.

It is read as the json module reads it, which allows NaN, Infinity and half a surrogate pair.
"""
