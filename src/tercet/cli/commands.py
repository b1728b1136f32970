"""The commands and their options. Imports wait until a command runs, so that `--help` is quick."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import tercet
from tercet.errors import TercetError, counted

app = typer.Typer(
    help="Recognise surgical actions, as (instrument, verb, target) triplets, in laparoscopic video.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[Path, Argument(metavar="DATA", help="A dataset folder.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="RUN/model, a packed file, or hf-hub:OWNER/NAME.")]
Predictions = Annotated[Path, Argument(metavar="PREDICTIONS", help="A predictions folder, or one file of it.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Labels = Annotated[Path, Option(help="The dataset that holds the true labels.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Split = Annotated[str | None, Option(help="An official split, K-fold, leave-one-out, or a split file.")]
Fold = Annotated[str, Option(help="A fold's number, from 1, or all.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated.")]
Protocol = Annotated[str, Option(help="official, challenge or pooled.")]
Overlap = Annotated[bool, Option("--overlap", help="Leave out labelled frames that have no prediction.")]
AllowSeen = Annotated[bool, Option("--allow-seen", help="Score videos that the model was trained or validated on.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16, fp16, or int8 on a CPU.")]
Compile = Annotated[bool | None, Option(help="Compile the model. By default, only where that repays its time.")]
Temporal = Annotated[
    list[str] | None, Option(metavar="MODULE:NAME", help="The code of your own temporal model, if the model has one.")
]
Exclude = Annotated[Path | None, Option(help="A table of spans (video, start, end) to hide: no pictures, no actions.")]
Show = Annotated[
    Path | None, Option("--show", help="A table of spans (video, start, end) that are inside the body after all.")
]
HideOutside = Annotated[bool, Option(help="Hide footage that looks as if it is from outside the body.")]
Threshold = Annotated[float | None, Option(help="One threshold for all classes, in place of the model's own.")]
By = Annotated[str | None, Option(metavar="COLUMN", help="Compare the groups in a column of operations.csv.")]
Operations = Annotated[Path | None, Option(help="That table, if it is not the one that was predicted or labelled.")]
Errors = Annotated[Path | None, Option(help="A run, or the JSON from `evaluate`, that measured the model's error.")]
Sources = Annotated[Path | None, Option(help="The videos, if they are not where they were predicted.")]
JobCount = Annotated[int | None, Option(help="How many tasks run side by side. By default, one for each GPU.")]
Devices = Annotated[int, Option(help="How many devices train each frame model together.")]
Slurm = Annotated[bool, Option("--slurm", help="Run each task as a Slurm job.")]
Sbatch = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An option for those jobs, such as partition=gpu.")
]


def _jobs(count: int | None, devices: int, slurm: bool, sbatch: list[str] | None) -> "tercet.Jobs":
    options = {key.lstrip("-"): value or True for key, _, value in (each.partition("=") for each in sbatch or [])}
    return tercet.Jobs(count, devices, options if slurm or sbatch else None)


def _print_json(content: Any) -> None:
    print(json.dumps(content, indent=1, allow_nan=False))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tercet {version('tercet')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(out: Out = Path("tercet-demo"), precision: Precision = "auto") -> None:
    """Train, predict, score and report on a small synthetic dataset. Needs no network."""
    from tercet.cli import show

    show.demo(tercet.demo(out, precision=precision))


@app.command()
def check(
    data: Data,
    as_json: Json = False,
    fps: Annotated[float | None, Option(help="The rate at which timed labels are sampled. 1 by default.")] = None,
    draft: Annotated[bool, Option("--draft", help="Only print an operations.csv for the folder's videos.")] = False,
) -> None:
    """List a dataset's videos, classes and problems."""
    from tercet.cli import show

    if draft:
        sys.stdout.buffer.write(tercet.draft_operations(data).encode(errors="backslashreplace"))
        return
    checked = tercet.check(data, fps=fps)
    (_print_json if as_json else show.checked)(checked.to_json())
    raise typer.Exit(0 if checked.ok else 1)


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The run folder.")],
    more: Annotated[
        list[Path] | None, Argument(metavar="[MORE]...", help="Further datasets, whose labels may be partial.")
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        Option(metavar="INPUT", help="Video that nobody labelled, to learn from too. May be repeated."),
    ] = None,
    teacher: Annotated[Path | None, Option(metavar="MODEL", help="A model to learn from, as `compact` does.")] = None,
    recipe: Annotated[str | None, Option(help="A recipe's name or file. See `tercet recipes`.")] = None,
    split: Split = None,
    fold: Fold = "all",
    changes: Set = None,
    jobs: JobCount = None,
    devices: Devices = 1,
    slurm: Slurm = False,
    sbatch: Sbatch = None,
    allow_seen: Annotated[bool, Option("--allow-seen", help="Test on videos that the starting weights saw.")] = False,
) -> None:
    """Train a model. The same command again resumes."""
    from tercet.cli import show

    show.run(
        tercet.train(
            data,
            out,
            more=more or (),
            unlabelled=unlabelled or (),
            teacher=teacher,
            recipe=recipe,
            split=split,
            fold=fold,
            set=changes or (),
            jobs=_jobs(jobs, devices, slurm, sbatch),
            allow_seen=allow_seen,
        )
    )


@app.command()
def predict(
    model: Model,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Videos, frame folders, folders of them, datasets, operations.csv."),
    ],
    out: Out,
    online: Annotated[bool, Option("--online", help="Refuse a model that looks at later frames.")] = False,
    fps: Annotated[float | None, Option(help="A frame folder's rate, or the rate to sample videos at.")] = None,
    features: Annotated[bool, Option("--features", help="Also save each frame's features.")] = False,
    challenge: Annotated[bool, Option("--challenge", help="Write the challenge's JSON in place of CSV.")] = False,
    overlay: Annotated[bool, Option("--overlay", help="Also write each video with its actions and boxes.")] = False,
    exclude: Exclude = None,
    show: Show = None,
    hide_outside: HideOutside = True,
    device: Device = "auto",
    precision: Precision = "auto",
    compile: Compile = None,
    temporal: Temporal = None,
    jobs: JobCount = None,
    slurm: Slurm = False,
    sbatch: Sbatch = None,
) -> None:
    """Score every frame of some videos. Finished videos are skipped."""
    loaded = tercet.load(model, device=device, precision=precision, compile=compile, temporal=temporal or ())
    done = tercet.predict(
        loaded,
        inputs,
        out,
        online=online,
        fps=fps,
        features=features,
        challenge=challenge,
        overlay=overlay,
        exclude=exclude,
        show=show,
        hide_outside=hide_outside,
        jobs=_jobs(jobs, 1, slurm, sbatch),
    )
    if done.written or done.skipped:
        print(f"{out}: {counted(len(done.written), 'video')} predicted, {len(done.skipped)} already finished.")
    if done.failed:
        heading = [f"{len(done.failed)} videos failed:"] if len(done.failed) > 1 else []
        raise TercetError("\n".join(heading + list(done.failed.values())))


@app.command()
def evaluate(
    predictions: Predictions,
    labels: Labels,
    protocol: Protocol = "official",
    as_json: Json = False,
    overlap: Overlap = False,
    allow_seen: AllowSeen = False,
    details: Annotated[bool, Option("--details", help="Also list every class, and where the model errs.")] = False,
) -> None:
    """Score predictions against labels."""
    from tercet.cli import show

    result = tercet.evaluate(predictions, labels, protocol=protocol, overlap=overlap, allow_seen=allow_seen)
    if as_json:
        _print_json(result.to_json())
    else:
        show.evaluation(result, details=details)


@app.command()
def compare(
    methods: Annotated[
        list[str],
        Argument(
            metavar="PREDICTIONS...", help="The reference first. Give a method's seeds as NAME=A,B,C or 'NAME=A*'."
        ),
    ],
    labels: Labels,
    protocol: Protocol = "official",
    as_json: Json = False,
    format: Annotated[Literal["table", "json", "csv", "markdown", "latex"], Option(help="What to print.")] = "table",
    overlap: Overlap = False,
    allow_seen: AllowSeen = False,
    resamples: Annotated[int, Option(help="How often to resample the videos.")] = 1000,
) -> None:
    """Compare methods on the same frames, with paired intervals."""
    from tercet.cli import show

    result = tercet.compare(
        methods, labels, protocol=protocol, overlap=overlap, allow_seen=allow_seen, resamples=resamples
    )
    if as_json or format == "json":
        _print_json(result.to_json())
    else:
        show.comparison(result, format)


@app.command()
def table(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Finished runs with the same split, or NAME=RUN.")],
    format: Annotated[Literal["markdown", "latex"], Option(help="What to print.")] = "markdown",
    protocol: Protocol = "official",
    labels: Annotated[Path | None, Option(help="Score the runs again on this dataset.")] = None,
) -> None:
    """Print a paper's table: each run's mean and deviation over its folds."""
    result = tercet.table(runs, protocol=protocol, labels=labels)
    print(result.latex() if format == "latex" else result.markdown())


@app.command()
def report(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A predictions folder or file, or a run.")],
    out: Out,
    source: Sources = None,
    labels: Annotated[Path | None, Option(help="A dataset, to show its true labels.")] = None,
    model: Annotated[Path | None, Option(help="A model, to show key frames with activation maps.")] = None,
    exclude: Exclude = None,
    shown: Show = None,
    hide_outside: HideOutside = True,
    threshold: Threshold = None,
    copy: Annotated[
        bool, Option("--copy/--link", help="Copy the pictures in, or link to the videos, with their paths and sound.")
    ] = True,
    first_page: Annotated[
        bool, Option("--first-page", help="Write only the archive's figures, and read no video.")
    ] = False,
    by: By = None,
    operations: Operations = None,
    errors: Errors = None,
    device: Device = "auto",
    precision: Precision = "auto",
    temporal: Temporal = None,
) -> None:
    """Write pages that open from disk, with each video's segments as CSV and WebVTT."""
    print(
        tercet.report(
            predictions,
            out,
            source=source,
            labels=labels,
            model=tercet.load(model, device=device, precision=precision, temporal=temporal or ()) if model else None,
            exclude=exclude,
            show=shown,
            hide_outside=hide_outside,
            threshold=threshold,
            copy=copy,
            first_page=first_page,
            by=by,
            operations=operations,
            errors=errors,
        )
    )


@app.command()
def find(
    pattern: Annotated[
        str, Argument(metavar="PATTERN", help="A class name, with * for anything: 'clipper/clip/*', or 'phase/*'.")
    ],
    predictions: Predictions,
    clips: Annotated[Path | None, Option(help="Also cut each segment out, into this folder.")] = None,
    source: Sources = None,
    exclude: Exclude = None,
    shown: Show = None,
    hide_outside: HideOutside = True,
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """List every matching segment, as CSV."""
    from tercet.predictions.segments import segments_csv

    found = tercet.find(
        pattern,
        predictions,
        clips=clips,
        source=source,
        exclude=exclude,
        show=shown,
        hide_outside=hide_outside,
        threshold=threshold,
    )
    if as_json:
        _print_json([vars(segment) for segment in found])
    else:
        sys.stdout.write(segments_csv(found))


@app.command()
def stats(
    archive: Annotated[Path, Argument(metavar="PREDICTIONS|DATA", help="Predictions, a run, or a dataset.")],
    by: By = None,
    order: Annotated[
        tuple[str, str] | None, Option(metavar="PATTERN PATTERN", help="Ask whether the first began before the second.")
    ] = None,
    report: Annotated[Path | None, Option(help="A report of the same operations, for --order's links.")] = None,
    operations: Operations = None,
    errors: Errors = None,
    exclude: Exclude = None,
    shown: Show = None,
    hide_outside: HideOutside = True,
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """Print, as CSV, how long and how often each action, instrument and phase goes on in each operation."""
    from tercet.console import say

    hiding: dict[str, Any] = {"exclude": exclude, "show": shown, "hide_outside": hide_outside, "threshold": threshold}
    result = tercet.stats(archive, by=by, order=order, report=report, operations=operations, errors=errors, **hiding)
    if as_json:
        _print_json(result.to_json())
    else:
        sys.stdout.write(result.to_csv())
        for note in result.notes:
            say(note)


@app.command()
def review(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="Predictions to correct, or bare videos.")],
    out: Annotated[Path, Option(metavar="DATA", help="The dataset to write, or to go on with.")],
    source: Sources = None,
    port: Annotated[int, Option(help="By default, any free one.")] = 0,
) -> None:
    """Correct predictions in the browser, into a dataset that `train` takes."""
    import signal
    import time
    from contextlib import suppress

    from tercet.console import say

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tercet.review(predictions, out, source=source, port=port) as running, suppress(KeyboardInterrupt):
        print(running.url, flush=True)
        say(f"Open that address in a browser on this machine. Each edit is saved in {out} at once. Ctrl+C ends it.")
        while True:
            time.sleep(3600)


@app.command()
def live(
    model: Model,
    source: Annotated[str, Argument(metavar="SOURCE", help="A video file, a camera's number, or an rtsp:// address.")],
    video: Annotated[Path | None, Option(help="Also write this MP4 file, with the actions drawn on it.")] = None,
    fps: Annotated[float | None, Option(help="Frames a second to score: a multiple of the model's rate.")] = None,
    seconds: Annotated[float | None, Option(help="Stop after this long.")] = None,
    exclude: Exclude = None,
    shown: Show = None,
    hide_outside: HideOutside = True,
    device: Device = "auto",
    precision: Precision = "auto",
    compile: Compile = None,
    temporal: Temporal = None,
) -> None:
    """Score a stream as it comes, and print JSON Lines."""
    import signal
    from contextlib import closing, suppress

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the video is finished properly.
    loaded = tercet.load(model, device=device, precision=precision, compile=compile, temporal=temporal or ())
    results = tercet.live(
        loaded, source, video=video, fps=fps, seconds=seconds, exclude=exclude, show=shown, hide_outside=hide_outside
    )
    with suppress(KeyboardInterrupt), closing(results):
        for result in results:
            print(json.dumps(result.to_json()), flush=True)


@app.command()
def export(
    model: Model,
    out: Out,
    fps: Annotated[float | None, Option(help="The rate at which it will be given frames.")] = None,
    temporal: Temporal = None,
) -> None:
    """Write a causal model as ONNX, checked against PyTorch."""
    exported = tercet.export(tercet.load(model, device="cpu", temporal=temporal) if temporal else model, out, fps=fps)
    print(f"{exported.path}: within {exported.difference:.1e} of PyTorch.")


@app.command()
def pack(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write, such as ward.tercet.")],
    licence: Annotated[str | None, Option(help="An identifier, such as apache-2.0.")] = None,
    scores: Annotated[Path | None, Option(help="The JSON from `evaluate`, for the card.")] = None,
) -> None:
    """Write a model as one file, with a model card."""
    print(
        f"{tercet.pack(model, out, licence=licence, scores=scores)}: a ZIP file, whose README.md is the model's card."
    )


@app.command()
def recipes(name: Annotated[str | None, Argument(help="Print this recipe or sweep in full.")] = None) -> None:
    """List the built-in recipes and sweeps, or print one."""
    from tercet.cli import show

    show.recipes(name)


@app.command()
def sweep(
    study: Annotated[str, Argument(metavar="SWEEP", help="A sweep's name or file. See `tercet recipes`.")],
    data: Data,
    out: Out,
    recipe: Annotated[str | None, Option(help="In place of the sweep's recipe.")] = None,
    split: Split = None,
    fold: Annotated[str | None, Option(help="A fold's number, from 1, or all.")] = None,
    seeds: Annotated[list[int] | None, Option("--seed", help="In place of the sweep's seeds. May be repeated.")] = None,
    changes: Set = None,
    jobs: JobCount = None,
    devices: Devices = 1,
    slurm: Slurm = False,
    sbatch: Sbatch = None,
) -> None:
    """Run a recipe over many settings, seeds and folds, and write a table and a plot."""
    from tercet.cli import show

    result = tercet.sweep(
        study,
        data,
        out,
        recipe=recipe,
        split=split,
        fold=fold,
        seeds=seeds,
        set=changes or (),
        jobs=_jobs(jobs, devices, slurm, sbatch),
    )
    show.table(result.table())
    print()
    show.table(result.paired_table())
    print(f"Tables and plots: {out}")


@app.command()
def ensemble(models: Annotated[list[Path], Argument(metavar="MODEL...", help="Finished models.")], out: Out) -> None:
    """Make one model that averages several models' probabilities."""
    print(tercet.ensemble(models, out))


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="fold0_NAME.pth; several make an ensemble.")],
    out: Out,
    fold: Annotated[int | None, Option(help="The official fold, 1 to 5, if the file's name does not give it.")] = None,
) -> None:
    """Turn released SD-Swin weights into a model, without running pickled code."""
    print(tercet.import_sd_swin(files, out, fold=fold))


@app.command()
def download(
    out: Out,
    accept_licence: Annotated[bool, Option("--accept-licence", help="Accept the licence without being asked.")] = False,
    url: Annotated[str | None, Option(help="A mirror of the archive.")] = None,
) -> None:
    """Download the open CholecT50 validation set."""
    from tercet.data.download import LICENCE, URL

    print(LICENCE, file=sys.stderr)
    accepted = accept_licence or (sys.stdin.isatty() and typer.confirm("Accept these terms?", err=True))
    print(tercet.download(out, accept_licence=accepted, url=url or URL))


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete what is listed.")] = False) -> None:
    """List or clear the cache of decoded frames. TERCET_CACHE moves it."""
    from tercet.cli import show

    show.cache(tercet.cache(clear=clear), clear)
