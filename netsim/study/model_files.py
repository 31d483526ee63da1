"""A run's final model as files."""

from typing import Any

from netsim.protocols import Journal, Ledger


def save_final_model(journal: Journal, ledger: Ledger, files: dict[str, bytes]) -> str:
    """The name of the model's file, which is added to `files` unless an earlier run has saved it."""
    assert journal.latest is not None
    _, models, held = journal.latest
    parts = {
        f"{model.author}/" if len(members) > 1 else f"{holder}/" if len(held) > 1 else "": (models, model)
        for holder, members in held.items()
        for model in members
    }
    if models.extractor:
        parts["extractor/"] = models.extractor
    handles = [model for _, model in parts.values()]
    file = f"models/{ledger.name_of(handles)}.safetensors"

    def save(*vectors: Any) -> str:
        from safetensors.numpy import save

        tensors = {
            prefix + name: tensor
            for (prefix, (owner, _)), vector in zip(parts.items(), vectors, strict=True)
            for name, tensor in owner.learner.tensors(vector).items()
        }
        files[file] = save(tensors)
        return file

    return ledger.read(("saved",), handles, save)
