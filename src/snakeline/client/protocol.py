"""The names on which the dispatcher, its Python workers and their callers agree."""

# In a worker's environment.
INDEX_VARIABLE = "SNAKELINE_WORKER_INDEX"
THREADS_VARIABLE = "SNAKELINE_WORKER_THREADS"
POOL_VARIABLE = "SNAKELINE_WORKER_POOL"
SWITCHBOARD_VARIABLE = "SNAKELINE_WORKER_SWITCHBOARD"
PLACING_VARIABLE = "SNAKELINE_WORKER_PLACING"  # Set if it serves many models by name.
ARGUMENTS_VARIABLE = "SNAKELINE_WORKER_ARGUMENTS"  # For its class, as a JSON array or object.
SOURCES_VARIABLE = "SNAKELINE_WORKER_SOURCES"  # The file in which it lists its source files.
PICKLE_VARIABLE = "SNAKELINE_WORKER_PICKLE"  # The private file in which a Pool left its model.

# Answers, once the target has loaded, with its name and methods.
READY_ROUTE = "/.snakeline/ready"

# Exit statuses of a worker that will not serve its target.
REFUSED = 78  # Its last line says why.
IS_BENTOML = 79

# Content types between Python peers; `values` has their formats.
VALUE = b"application/vnd.snakeline.value"
VALUE_STREAM = b"application/vnd.snakeline.value-stream"
# On JSON that only comes near to the caller's values. A model's worker answers it with 415.
NEAR_JSON = b"application/json; snakeline=near"

# Carries `Target.owner_key` on the calls of the program that made a Pool.
OWNER_HEADER = "Snakeline-Owner"

# That program alone may pass values through `segments`. A request of this type holds a reference
# to its arguments, and gets 415 if they cannot be read. An answer holds the size of its result.
SHARED = b"application/vnd.snakeline.shared"
ROOM_HEADER = b"Snakeline-Room"  # A reference to the segment in which the result may be left.
SIZE_HEADER = b"Snakeline-Size"  # That of the arguments, from which the dispatcher judges a cost.

DEFAULT_METHOD = "predict"
