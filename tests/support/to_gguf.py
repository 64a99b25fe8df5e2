"""Convert DistilGPT2 (float32 safetensors) to a Q8_0 GGUF, without torch.

Usage: python to_gguf.py MODEL_DIR OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

# The model has none, as it was not trained to chat. It goes on with a transcript all the same.
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def main(source: Path, out: str) -> None:
    config, tokenizer = (
        json.loads((source / f"{name}.json").read_text(encoding="utf-8"))
        for name in ("config", "tokenizer")
    )
    writer = gguf.GGUFWriter(out, "gpt2")
    writer.add_name("DistilGPT2")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    vocab = tokenizer["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, data in sorted(load_file(source / "model.safetensors").items()):
        if name.endswith(".attn.bias"):  # The causal mask, which llama.cpp makes itself.
            continue
        if ".h." in name:  # GPT-2 keeps its layers' matrices transposed.
            data = np.ascontiguousarray(data.T)
        target = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if data.ndim == 2 and ".wpe." not in name:
            writer.add_tensor(target, gguf.quantize(data, q8), raw_dtype=q8)
        else:
            writer.add_tensor(target, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
