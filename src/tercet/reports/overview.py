"""The archive overview on a report's first page: plots of the means, and every operation's searchable figures."""

from collections import defaultdict
from typing import Any

from tercet.tallies.groups import Mean, subjects_of
from tercet.tallies.order import page_of
from tercet.tallies.stats import Stats
from tercet.tallies.tally import IDLE, OBSERVED, Subject
from tercet.wording import sentence, spoken

_TITLES = {"phase": "Phases", "instrument": "Instruments in view", "action": "The longest actions"}
_MOST_PLOTTED = 10


def overview(stats: Stats, *, has_pages: bool) -> dict[str, Any]:
    parts = stats.tallies[0].parts
    subjects = [subject for subject in subjects_of(stats.tallies) if subject.kind != "time"]
    places = {subject: place for place, subject in enumerate(subjects)}

    def words(subject: Subject) -> str:
        return sentence(subject.parts, parts) if subject.kind == "action" else spoken(subject.name).capitalize()

    means: dict[Subject, list[Mean]] = defaultdict(list)
    for mean in stats.means:
        means[mean.subject].append(mean)
    plots = []
    for kind, title in _TITLES.items():
        if shown := [subject for subject in subjects if subject.kind == kind][:_MOST_PLOTTED]:
            longest = max((each.interval or (0, each.seconds))[1] for subject in shown for each in means[subject])
            rows = [{"words": words(subject), "means": means[subject], **stats.error(subject)} for subject in shown]
            plots.append({"title": title, "rows": rows, "longest": longest})
    operations = [
        {
            "name": tally.operation,
            "page": page_of(tally.operation) if has_pages else None,
            "observed": tally.figures[OBSERVED].seconds,
            "idle": tally.figures[IDLE].seconds,
            "figures": [
                [places[subject], *figure[:3]] for subject, figure in tally.figures.items() if subject in places
            ],
        }
        for tally in stats.tallies
    ]
    classes = [
        {"name": name, "kind": each.kind, "parts": each.parts, "words": words(each)}
        for each in subjects
        for name in [f"phase/{each.name}" if each.kind == "phase" else each.name]
    ]
    return {
        "plots": plots,
        "by": stats.by,
        "notes": stats.notes,
        "data": {"classes": classes, "operations": operations},
    }
