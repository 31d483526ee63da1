"""Hugging Face, peft and timm models, with no wrapper."""

import pytest
import torch
from torch.utils.data import TensorDataset

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

SIZES = {"oslo": 8, "leeds": 4}


def test_lora_on_a_language_model_matches_a_plain_loop(federate, plain_fedavg):
    def make():
        torch.manual_seed(0)
        quiet = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"), 0)
        base = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(vocab_size=20, n_embd=16, n_layer=1, n_head=2, **quiet)
        )
        return peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True))

    ids = (torch.arange(18)[:, None] + torch.arange(7) * 3) % 20
    parts = dict(zip([*SIZES, "test"], ids.split([8, 4, 6]), strict=True))

    def data():
        *sites, test = (
            [{"input_ids": row, "labels": row, "text": "?"} for row in p.tolist()] for p in parts.values()
        )
        return dict(zip(SIZES, sites, strict=True)), test

    def loss(model, batch):
        return model(input_ids=batch, labels=batch).loss

    training = {"optimizer": "sgd", "learning_rate": 5.0}
    model = {"name": make, "preinstalled": True}
    results = federate(data, model, training=training, evaluation={"metric": "perplexity"})
    plain = plain_fedavg(
        make, SIZES, lambda site, _: [parts[site]] * 2, loss, lambda p: torch.optim.SGD(p, 5.0)
    )
    assert results.summary.perplexity[0] == pytest.approx(loss(plain, parts["test"]).exp().item(), rel=1e-4)
    assert results.summary.perplexity[0] < 0.99 * loss(make(), parts["test"]).exp().item()
    assert set(results.transfers.bytes) == {4 * 2 * (16 + 48)}
    assert all("lora" in name for name in results.model())


def test_a_hugging_face_classifier_on_named_data(federate):
    def make():
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=28, patch_size=14, num_channels=1, num_labels=10, **sizes)
        return transformers.ViTForImageClassification(config)

    tables = {"agencies": {"count": 2, "compute": "1 GFLOP/s"}, "training": {"learning_rate": 0.01}}
    assert federate("mnist-5k", make, 2, 25, **tables).summary.accuracy[0] > 0.5


def test_a_timm_model_matches_a_plain_loop(federate, plain_fedavg, same_weights):
    timm = pytest.importorskip("timm")

    def make():
        torch.manual_seed(0)
        return timm.create_model("test_resnet", num_classes=3)

    images = torch.randn(12, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    sites = {
        site: TensorDataset(part, torch.arange(len(part)) % 3)
        for site, part in zip(SIZES, images.split([8, 4]), strict=True)
    }
    results = federate(
        lambda: (sites, sites["oslo"]), make, 2, 1, training={"optimizer": "sgd", "learning_rate": 0.01}
    )
    plain = plain_fedavg(
        make,
        SIZES,
        lambda site, _: [sites[site].tensors],
        lambda model, batch: torch.nn.functional.cross_entropy(model(batch[0]), batch[1]),
        lambda parameters: torch.optim.SGD(parameters, 0.01),
        2,
    )
    same_weights(results, plain, 1e-3)


def test_an_encoder_and_decoder_is_scored_as_its_own_loss_says(federate):
    def make():
        torch.manual_seed(0)
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        return transformers.T5ForConditionalGeneration(
            transformers.T5Config(vocab_size=10, decoder_start_token_id=0, **sizes)
        )

    ids = torch.randint(3, 10, (12, 6), generator=torch.Generator().manual_seed(0))
    ids[:, 4:] = 0
    lines = [
        {"input_ids": row, "attention_mask": row.sign(), "labels": row.where(row > 0, -100)} for row in ids
    ]
    results = federate(
        lambda: ({"a": lines}, lines),
        make,
        1,
        1,
        evaluation={"metric": "perplexity"},
        agencies={"compute": "8 tokens/s"},
    )
    module = make().eval()
    module.load_state_dict({name: torch.tensor(array) for name, array in results.model().items()})
    expected = module(**torch.utils.data.default_collate(lines)).loss.exp().item()
    assert results.summary.perplexity[0] == pytest.approx(expected, rel=1e-4)
    assert results.sites.compute_s.max() == 12 * 4 / 8
