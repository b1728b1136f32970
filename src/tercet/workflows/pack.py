"""Sharing a model, as one file with a model card or on the Hugging Face hub."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import yaml

from tercet.errors import TercetError, counted
from tercet.evaluation import layout
from tercet.files import PathLike, as_path, atomic, read_json
from tercet.models.packed import CARD, SPEC, WEIGHTS, require_repository
from tercet.models.spec import GIVEN_FEATURES, ModelSpec
from tercet.models.store import checked_weights, model_folder, read_spec
from tercet.predictions.measured import scored_seen
from tercet.predictions.seen import operations_in

_CHOLEC_LICENCE = "cc-by-nc-sa-4.0"
_FEW_OPERATIONS, _FEW_SECONDS = 10, 20


def pack(model: PathLike, out: PathLike, *, licence: str | None = None, scores: PathLike | None = None) -> Path:
    """Write a model as one file, which is accepted wherever a model is.

    `licence` is an identifier such as apache-2.0. `scores` is a file from `evaluate --json`; by default, the card has
    those of the model's own test videos, if it has any.
    """
    folder, path = model_folder(model), as_path(out)
    if path.exists():
        raise TercetError(f"{path}: already exists. Choose another name, or delete it.")
    if licence and not re.fullmatch(r"[\w.+-]+", licence):
        raise TercetError(f"Expected a licence's identifier, such as apache-2.0; found '{licence}'.")
    beside = folder.parent / "evaluation.json"
    measured = as_path(scores) if scores else beside if folder.name == "model" and beside.exists() else None
    try:
        card = "\n\n".join(_card(read_spec(folder), licence, read_json(measured) if measured else None)) + "\n"
    except (AttributeError, KeyError, TypeError, ValueError):
        raise TercetError(f"{measured}: expected what `tercet evaluate --json` prints.") from None
    files = {CARD: card.encode(), SPEC: (folder / SPEC).read_bytes(), WEIGHTS: checked_weights(folder)}
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # With no date, so that one model gives one file.
    return path


def _card(spec: ModelSpec, licence: str | None, scores: dict[str, Any] | None) -> Iterator[str]:
    """Yield the model card's paragraphs. They name no patient, no path, and no video outside the public datasets."""
    card, marks = spec.card, [*spec.card.trained_on, *spec.card.selected_on]
    saw_cholec, operations = any(mark.startswith("cholec:") for mark in marks), operations_in(card.trained_on)
    licence = licence or (_CHOLEC_LICENCE if saw_cholec else None)
    header = {"library_name": "tercet", "license": licence or "unknown", "tags": ["surgical-action-recognition"]}
    yield f"---\n{yaml.safe_dump(header)}---"
    yield "# A Tercet model of surgical actions"
    reads = [
        "features" if each.frame.backbone == GIVEN_FEATURES else f"{each.frame.backbone} at {each.frame.image_size} px"
        for each in spec.members
    ]
    yield (
        f"It scores {len(card.vocabulary)} actions, as {'/'.join(card.vocabulary.parts)}, at {card.fps:g} a second, "
        f"from {layout.escaped(' and '.join(reads))}. "
        + "".join(f"It also gives {name}. " for name in card.outputs)
        + ("It uses no later frame, so it can run live." if card.causal else "It looks at later frames.")
    )
    yield "```sh\ntercet predict MODEL VIDEO --out PREDICTIONS    # MODEL is this file, or hf-hub:OWNER/NAME\n```"
    yield "## Data"
    public = sorted(mark for mark in card.trained_on if re.fullmatch(r"(cholec|esad):\w+", mark))
    yield (
        f"It learned from {counted(operations, 'operation')}"
        + (f", with {card.training_frames:,} labelled frames in its own dataset" if card.training_frames else "")
        + (f". These are public: {layout.escaped(', '.join(public))}." if public else ".")
        + " It holds no pictures and no names, but it has hashes by which someone who holds a video, or guesses a "
        "patient's number, can confirm that it was learned from."
    )
    yield "## Licence"
    yield " ".join(
        [f"The weights are under {licence}." if licence else "Its maker stated no licence, so ask before you use it."]
        + ["It learned from CAMMA's Cholec data, which is CC BY-NC-SA 4.0, and so not for commercial use."] * saw_cholec
        + [f"It started from {layout.escaped(each)}." for each in card.licences]
    )
    yield "## Scores"
    yield from _scores(scores) if scores else ["**It has not been scored** on operations that it had not seen."]
    yield "## Limits"
    counts = card.class_frames or []
    rare = sum(count < _FEW_SECONDS * card.fps for count in counts)
    limits = [
        "It is research software, and not a medical device. Do not base clinical decisions on it.",
        "Other hospitals, cameras and kinds of operation can lower its accuracy. Score it on some of your own first.",
        *["It learned from few operations."] * (operations < _FEW_OPERATIONS),
        *[f"{rare} of its actions had under {_FEW_SECONDS} s of examples, and are little more than guesses."]
        * bool(rare),
        *([layout.escaped(card.caveat)] if card.caveat else []),
    ]
    yield "\n".join(f"- {each}" for each in limits)
    if counts:
        yield "## Actions"
        rows = [[name, f"{count:,}"] for name, count in zip(card.vocabulary.names, counts, strict=True)]
        yield layout.markdown([["Action", "Training frames"], *rows])


def _scores(scores: dict[str, Any]) -> Iterator[str]:
    seen = scored_seen(scores["notes"])
    size = f"{counted(len(scores['videos']), 'operation')} and {counted(scores['frames'], 'frame')}"
    yield f"These are of {size}, " + (
        "**some of which it had seen, so they are too high**." if seen else "which it had not seen."
    )
    yield layout.markdown(
        [[f"{scores['protocol']} protocol", *layout.HEADINGS], ["AP (%)", *layout.figures(scores["mean_ap"])]]
    )
    if scores.get("verdict"):
        yield layout.escaped(" ".join(scores["verdict"]))


def publish(packed: PathLike, repository: str, *, private: bool = True) -> str:
    """Upload a file from `pack` to the Hugging Face hub, and return its model name, `hf-hub:OWNER/NAME`.

    `private` applies if the repository is new. One that is already public is refused unless `private=False`.
    """
    require_repository(repository)
    path, folder = as_path(packed), model_folder(packed)
    if not zipfile.is_zipfile(path) or CARD not in (archive := zipfile.ZipFile(path)).namelist():
        raise TercetError(f"{path}: expected a file from `tercet pack`, whose card you have read.")
    with archive:
        files = {CARD: archive.read(CARD), SPEC: (folder / SPEC).read_bytes(), WEIGHTS: checked_weights(folder)}
    hub = huggingface_hub.HfApi()
    try:
        hub.create_repo(repository, private=private, exist_ok=True)
        if not (is_refused := private and not hub.model_info(repository).private):
            additions = [huggingface_hub.CommitOperationAdd(name, content) for name, content in files.items()]
            hub.create_commit(repository, additions, commit_message="Publish a Tercet model")
    except Exception as error:  # The hub's client raises many kinds.
        raise TercetError(
            f"Could not publish to '{repository}' ({type(error).__name__}). Run `hf auth login`."
        ) from error
    if is_refused:
        raise TercetError(f"'{repository}' is public. To publish there, pass private=False.")
    return f"hf-hub:{repository}"
