"""Layers of `transformers`, with random weights. `make bench` installs it into build/others."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "build" / "others"))
import transformers
from deep.modules import IMAGES, TOKENS, Called

transformers.logging.set_verbosity_error()

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
_DECODER = _SIZES | {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 16}


def _model(name, call=None, **config):
    """The model of this family without its head, on embeddings."""

    def make():
        own = transformers.AutoConfig.for_model(name, **config)
        model = transformers.AutoModel.from_config(own).eval()
        return Called(
            model, call or (lambda m, x: m(inputs_embeds=x).last_hidden_state.to(x.dtype))
        )

    return make


def _decoder(name, **config):
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    return _model(name, **_DECODER | {"vocab_size": 8, "use_cache": False} | ids | config), TOKENS


def _on_images(name, **config):
    return _model(name, lambda m, x: m(x).last_hidden_state, num_channels=4, **config), IMAGES


MODULES = {
    "Llama": _decoder("llama"),
    "Llama, two layers": _decoder("llama", num_hidden_layers=2, attn_implementation="eager"),
    "Mistral": _decoder("mistral", sliding_window=8),
    "Qwen3": _decoder("qwen3"),
    "Gemma 2": _decoder("gemma2"),
    "Phi": _decoder("phi"),
    "GPT-NeoX": _decoder("gpt_neox"),
    "Mixtral": _decoder("mixtral", num_local_experts=4, experts_implementation="eager"),
    "Qwen2 MoE": _decoder(
        "qwen2_moe",
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=64,
        experts_implementation="eager",
    ),
    "GPT-2": (_model("gpt2", n_embd=64, n_head=4, n_layer=1, vocab_size=8, n_positions=32), TOKENS),
    "BERT": (
        _model("bert", **_SIZES, num_hidden_layers=1, vocab_size=8, max_position_embeddings=32),
        TOKENS,
    ),
    "T5 encoder": (
        _model(
            "t5",
            lambda m, x: m.encoder(inputs_embeds=x).last_hidden_state,
            d_model=64,
            d_kv=16,
            d_ff=128,
            num_layers=1,
            num_heads=4,
            vocab_size=8,
        ),
        TOKENS,
    ),
    "Mamba": (
        _model(
            "mamba",
            hidden_size=64,
            state_size=4,
            num_hidden_layers=1,
            vocab_size=8,
            use_cache=False,
        ),
        (2, 12, 64),
    ),
    "ViT": _on_images("vit", **_SIZES, num_hidden_layers=1, image_size=12, patch_size=3),
    "ConvNeXt": _on_images("convnext", patch_size=2, num_stages=1, hidden_sizes=[16], depths=[2]),
    "ResNet": _on_images("resnet", embedding_size=16, hidden_sizes=[32], depths=[2]),
}
