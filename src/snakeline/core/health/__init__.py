"""The judge of workers, and what follows from a failure.

`failures` and `stalls` gather evidence, `ejection` holds a worker back, and `replacement` asks for
a new process.
"""
