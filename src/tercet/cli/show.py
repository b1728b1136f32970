"""Printing results for people."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import yaml

from tercet.console import say
from tercet.data.cache import CacheEntry
from tercet.data.problems import Problem, summarised
from tercet.errors import counted, listing
from tercet.evaluation import layout
from tercet.evaluation.compare import Comparison
from tercet.evaluation.evaluate import Evaluation
from tercet.evaluation.events import Agreement, Events
from tercet.evaluation.layout import HEADINGS, Rows, figure, figures
from tercet.evaluation.protocols import PROTOCOLS
from tercet.outputs.registry import FURTHER
from tercet.pipeline import catalogue
from tercet.predictions.measured import TOO_HIGH
from tercet.user_cache import cache_root
from tercet.vocabulary import COMPONENTS

if TYPE_CHECKING:
    from tercet.pipeline.train import Run
    from tercet.workflows.demo import Demo

_AGREEMENT = "Precision", "Recall", "F1"


def table(rows: Rows) -> None:
    print(layout.plain(rows), end="\n\n")


def checked(result: dict[str, Any]) -> None:
    if result["videos"]:
        _contents(result)
    problems = [Problem(**each) for each in result["problems"]]
    levels = {"error": "Error", "obstacle": "Stops training", "warning": "Warning"}
    for problem in summarised(sorted(problems, key=lambda each: list(levels).index(each.level))):
        print(f"{levels[problem.level]}: {problem.message}")
    counts = Counter[str](problem.level for problem in problems)
    print(
        f"In all: {listing(counted(counts[each], each) for each in levels if counts[each])}."
        if counts
        else "No problems."
    )
    if result["draft"]:
        print("\nThis is a draft of operations.csv, which --draft prints alone. See that each operation has its own")
        print(f"files, in playing order, and save it in the folder.\n\n{result['draft']}", end="")


def _contents(result: dict[str, Any]) -> None:
    videos, classes = result["videos"], sorted(result["classes"].items(), key=lambda item: -item[1])
    occurring = [(name, count) for name, count in classes if count]
    size = f"{counted(len(videos), 'video')}, {counted(result['frames'], 'labelled frame')}"
    print(f"{result['format']}: {size} at {result['fps']:g} fps.")
    print(f"{len(occurring)} of its {len(classes)} classes occur.")
    further = {"partly labelled frames": "frames_partly_labelled", "boxes": "boxes"}
    counts = {name: sum(video[key] for video in videos) for name, key in further.items()} | {
        "phases": len(result["phases"])
    }
    print("".join(f"It has {count:,} {name}.\n" for name, count in counts.items() if count))
    table(
        [
            ["Video", "Frames", "With an action"],
            *([v["name"], f"{v['frames']:,}", f"{v['frames_with_action']:,}"] for v in videos),
        ]
    )
    table([["Class", "Frames", "Share"], *([name, f"{n:,}", f"{n / result['frames']:.1%}"] for name, n in occurring)])


def _scope(result: Evaluation | Comparison) -> str:
    rules = PROTOCOLS[result.protocol]
    size = f"{counted(len(result.videos), 'video')}, {counted(result.frames, 'frame')}"
    return f"Protocol {rules.name}: {rules.description}.\n{size}.\n"


def _notes(result: Evaluation | Comparison) -> list[str]:
    skipped = f"Not scored, for want of a prediction file: {listing(result.not_scored, 50)}."
    return [skipped] * bool(result.not_scored) + result.notes


def evaluation(result: Evaluation, *, details: bool = False) -> None:
    print(_scope(result))
    if result.per_class and details:
        _evaluation_details(result)
    folds = result.over_folds
    rows = [["AP (%)" if folds else "", *HEADINGS], [layout.TOGETHER if folds else "AP (%)", *figures(result.mean_ap)]]
    if bounds := result.intervals:
        rows.append(["95% interval", *("{:.1f}–{:.1f}".format(*bounds[k]) if k in bounds else "–" for k in COMPONENTS)])
    table(rows + ([[layout.OVER_FOLDS, *figures(folds.mean_ap, folds.deviation)]] if folds else []))
    if folds:
        print(layout.TWO_MEANS)
    if result.chance is not None:
        top = ", ".join(f"Top-{k} {v:.1f}" for k, v in result.top_k.items())
        print(f"Chance is {result.chance:.1f} for IVT. {top}.")
    _outputs(result)
    if result.events:
        print()
        table(
            [
                ["The timeline", *_AGREEMENT],
                *_agreements({"Actions": result.events, "Instruments alone": result.events.instruments}),
            ]
        )
        print(*result.verdict, "", sep="\n")
    for note in _notes(result):
        print(note)


def _agreements(named: Mapping[str, Agreement | Events]) -> Rows:
    return [
        [name, *(f"{share:.2f}" for share in (each.precision, each.recall, each.f1))] for name, each in named.items()
    ]


def _outputs(result: Evaluation) -> None:
    for output in FURTHER:
        if output.score_name in result.outputs:
            print(output.summary(result.outputs[output.score_name]))


def _evaluation_details(result: Evaluation) -> None:
    classes = sorted(result.per_class["ivt"].items(), key=lambda item: -item[1].frames)
    rows = [
        [name, "no positives" if c.ap is None else figure(c.ap), f"{c.frames:,}", str(c.videos)] for name, c in classes
    ]
    table([["Class", "AP (%)", "Frames", "Videos"], *rows])
    if events := result.events:
        for title, named in (("On the timeline", events.per_class), ("Instruments alone", events.per_instrument)):
            table([[title, *_AGREEMENT], *_agreements(dict(sorted(named.items(), key=lambda item: -item[1].true_s)))])
    if groups := result.by_frequency:
        table([["In training", "AP (%)", "Classes"], *([k, figure(g.ap), str(g.classes)] for k, g in groups.items())])
    total = sum(result.wrong_parts.values())
    outcomes = [(k if k in ("found", "no guess") else f"wrong {k}", n) for k, n in result.wrong_parts.items()]
    table([["True triplets", "Count", "Share"], *([name, f"{n:,}", f"{n / total:.0%}"] for name, n in outcomes)])
    if calibration := result.calibration:
        bins = [
            [f"{b.low:.1f}–{b.high:.1f}", f"{b.count:,}", f"{b.predicted:.3f}", f"{b.observed:.3f}"]
            for b in calibration.bins
        ]
        table([["Calibration", "Scores", "Their mean", "Share true"], *bins])


def comparison(result: Comparison, style: str) -> None:
    rows = layout.comparison_rows(result)
    if style != "table":
        text = layout.comparison_csv(result) if style == "csv" else getattr(layout, style)(rows) + "\n"
        print(text, end="")
        for note in _notes(result):
            say(note)
        return
    print(_scope(result))
    table(rows)
    for each in result.differences:
        if each.different is not None:
            verdict = "is better than" if each.mean_ap["ivt"] > 0 else "is worse than"
            verdict = verdict if each.different else "cannot be told from"
            print(f"On triplet AP, {each.method} {verdict} {each.reference}.\n")
        moved = [
            [m.name, figure(m.reference_ap), figure(m.ap), f"{m.ap - m.reference_ap:+.1f}", f"{m.frames:,}"]
            for m in each.moved_most
        ]
        if moved:
            table([["Moved most", each.reference, each.method, "Change", "Frames"], *moved])
    for note in _notes(result):
        print(note)


def run(result: "Run") -> None:
    if result.evaluations:
        folds = {number: each.mean_ap for number, each in result.evaluations.items()}
        rows = layout.folds_rows(folds, result.together.mean_ap if result.together else None)
        table([["Test AP (%), official protocol", *HEADINGS], *rows])
        if result.together:
            print(layout.TWO_MEANS)
        if result.together or len(result.evaluations) == 1:
            whole = result.together or next(iter(result.evaluations.values()))
            _outputs(whole)
            if whole.events:
                print(f"The timeline has an F1 of {whole.events.f1:.2f}. {whole.verdict[0]}")
        for note in dict.fromkeys(n for each in result.evaluations.values() for n in each.notes if TOO_HIGH in n):
            print(note)
    for model in result.models.values():
        print(f"Model: {model}")


def demo(result: "Demo") -> None:
    print("Synthetic data, scored on videos that the model did not train on. This says nothing about real surgery.")
    evaluation(result.evaluation)
    print(f"\nOpen the report: {shlex.quote(str(result.report))}\n")
    print("With real data:")
    print("  tercet check DATA")
    print("  tercet train DATA --out RUN")
    print("  tercet predict RUN/model VIDEO.mp4 --out PREDICTIONS")
    print("  tercet evaluate PREDICTIONS --labels TEST_DATA")
    print("  tercet report PREDICTIONS --out REPORT")


def recipes(name: str | None) -> None:
    if name is None:
        for kind in ("recipe", "sweep"):
            print(
                f"{kind.capitalize()}s:", *(f"  {n:<18}{text}" for n, text in catalogue.recipes(kind).items()), sep="\n"
            )
    elif name in catalogue.built_in("sweep"):
        print(catalogue.find_file(name, "sweep").read_text(encoding="utf-8"), end="")
    else:
        catalogue.find_file(name)
        from tercet.pipeline.recipe import load_recipe

        print(yaml.safe_dump(load_recipe(name).written(), sort_keys=False), end="")


def cache(entries: list[CacheEntry], cleared: bool) -> None:
    if entries:
        table(
            [
                ["Source", "Frames", "Size", "MB"],
                *([e.source, f"{e.frames:,}", f"{e.size} px", f"{e.bytes / 1e6:,.0f}"] for e in entries),
            ]
        )
    print(
        f"{cache_root()}: {len(entries)} videos, {sum(e.bytes for e in entries) / 1e9:.2f} GB{', deleted' * cleared}."
    )
