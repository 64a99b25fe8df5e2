"""What Triton's configuration of a model means for its slots."""

from typing import Any

from snakeline.core.model import Model
from snakeline.inference import protobuf
from snakeline.inference.protobuf import Field, Schema

# Over gRPC, the fields are given the names that they have in JSON.
_INDEX: Schema = {1: Field("models", {1: Field("name", bytes), 3: Field("state", bytes)}, True)}
_GROUP: Schema = {2: Field("count", int), 3: Field("gpus", bytes), 7: Field("passive", int)}
_SEQUENCES: Schema = {
    1: Field("max_sequence_idle_microseconds", int),
    4: Field("oldest", {1: Field("max_candidate_sequences", int)}),
}
_CONFIG: Schema = {
    4: Field("max_batch_size", int),
    7: Field("instance_group", _GROUP, repeated=True),
    11: Field("dynamic_batching", {}),
    13: Field("sequence_batching", _SEQUENCES),
    15: Field("ensemble_scheduling", {}),
    19: Field("model_transaction_policy", {1: Field("decoupled", int)}),
}
_DEFAULT_SEQUENCE_IDLE = 1_000_000  # Microseconds.


def index_from_grpc(message: bytes) -> list[dict[str, Any]]:
    models = protobuf.decode([message], _INDEX).get("models", ())
    return [{key: value.decode() for key, value in model.items()} for model in models]


def config_from_grpc(message: bytes) -> dict[str, Any]:
    return dict(protobuf.decode([message], {1: Field("config", _CONFIG)})["config"])


def model_from(config: dict[str, Any], versions: int) -> Model:
    if "ensemble_scheduling" in config:
        # Its limits are those of the models that it calls, any of which may keep sequences.
        decoupled = _is_decoupled(config)
        return Model(configured=True, decoupled=decoupled)
    instances = sum(
        int(group.get("count", 1)) * max(len(group.get("gpus", ())), 1)
        for group in config.get("instance_group", ())
        if not group.get("passive")
    )
    batch = max(int(config.get("max_batch_size", 0)), 1)
    decoupled = _is_decoupled(config)
    if (sequences := config.get("sequence_batching")) is not None:
        each = int(sequences.get("oldest", {}).get("max_candidate_sequences", 0)) or batch
        idle = int(sequences.get("max_sequence_idle_microseconds", 0)) or _DEFAULT_SEQUENCE_IDLE
        return Model(max(instances, 1) * each, True, True, idle / 1e6, decoupled)
    if decoupled or not instances:
        # Its instances take the next request without waiting for the replies to the last.
        return Model(None, True, False, None, decoupled)
    # With twice a batch, the next one is ready while this one runs.
    each = 2 * batch if "dynamic_batching" in config else 1
    return Model(instances * each * versions, configured=True, takes_sequences=False)


def _is_decoupled(config: dict[str, Any]) -> bool:
    return bool(config.get("model_transaction_policy", {}).get("decoupled"))
