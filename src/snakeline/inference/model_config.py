"""What Triton's configuration of a model means for its slots."""

from dataclasses import replace
from typing import Any

from snakeline.core.model import Model
from snakeline.inference import protobuf
from snakeline.inference.protobuf import Field, Schema

# Over gRPC, the fields are given the names that they have in JSON.
_LISTED: Schema = {1: Field("name", str), 2: Field("version", str), 3: Field("state", str)}
_INDEX: Schema = {1: Field("models", _LISTED, repeated=True)}
_GROUP: Schema = {2: Field("count", int), 3: Field("gpus", bytes), 7: Field("passive", int)}
_SEQUENCES: Schema = {
    1: Field("max_sequence_idle_microseconds", int),
    4: Field("oldest", {1: Field("max_candidate_sequences", int)}),
    6: Field("iterative_sequence", int),
}
_STEP: Schema = {1: Field("model_name", str)}
_CONFIG: Schema = {
    4: Field("max_batch_size", int),
    7: Field("instance_group", _GROUP, repeated=True),
    11: Field("dynamic_batching", {}),
    13: Field("sequence_batching", _SEQUENCES),
    15: Field("ensemble_scheduling", {1: Field("step", _STEP, repeated=True)}),
    19: Field("model_transaction_policy", {1: Field("decoupled", int)}),
}
_DEFAULT_SEQUENCE_IDLE = 1_000_000  # Microseconds.


def index_from_grpc(message: bytes) -> list[dict[str, Any]]:
    return list(protobuf.decode([message], _INDEX).get("models", ()))


def versions_from_grpc(metadata: bytes) -> list[str]:
    fields = protobuf.decode([metadata], {2: Field("versions", str, repeated=True)})
    return list(fields.get("versions", ()))


def config_from_grpc(message: bytes) -> dict[str, Any]:
    return dict(protobuf.decode([message], {1: Field("config", _CONFIG)})["config"])


def model_from(config: dict[str, Any], versions: tuple[str, ...]) -> Model:
    """`versions` are those that are loaded, with the latest last."""
    decoupled = bool(config.get("model_transaction_policy", {}).get("decoupled"))
    model = Model(configured=True, decoupled=decoupled, versions=versions)
    if "ensemble_scheduling" in config:
        # Its limits are those of the models that it calls, any of which may keep sequences.
        steps = config["ensemble_scheduling"].get("step", ())
        return replace(model, parts=tuple({str(step["model_name"]): None for step in steps}))
    instances = sum(
        int(group.get("count", 1)) * max(len(group.get("gpus", ())), 1)
        for group in config.get("instance_group", ())
        if not group.get("passive")
    )
    batch = max(int(config.get("max_batch_size", 0)), 1)
    if (sequences := config.get("sequence_batching")) is not None:
        each = int(sequences.get("oldest", {}).get("max_candidate_sequences", 0)) or batch
        idle = int(sequences.get("max_sequence_idle_microseconds", 0)) or _DEFAULT_SEQUENCE_IDLE
        return replace(
            model,
            slots=max(instances, 1) * each,
            sequence_idle=idle / 1e6,
            needs_sequence_id=not sequences.get("iterative_sequence"),
        )
    if decoupled or not instances:
        # Its instances take the next request without waiting for the replies to the last.
        return replace(model, takes_sequences=False)
    # With twice a batch, the next one is ready while this one runs.
    each = 2 * batch if "dynamic_batching" in config else 1
    return replace(model, slots=instances * each * (len(versions) or 1), takes_sequences=False)
