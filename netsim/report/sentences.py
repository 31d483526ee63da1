"""The answer, in a few sentences."""

import math
from itertools import pairwise

import pandas as pd

from netsim.errors import some
from netsim.metrics import METRICS
from netsim.units import show

from .comparison import BROKEN, Comparison, Readable, has, metrics_of, setbacks
from .critical_path import activity, bottleneck, critical_path, foreground, straggler
from .keys import Key
from .wording import count, estimate, number, quality, share

_MOST = 3
"""Sentences of one sort. The table and the figures have the rest."""

_WORK = {
    "train": "training",
    "encrypt": "encryption",
    "decrypt": "encryption",
    "add": "encryption",
    "extract": "extracting features",
}
_MESSAGES = {
    "model": "moving models",
    "update": "moving models",
    "data": "moving data",
    "exchange": "exchanging samples",
    "consensus": "consensus messages",
    "key": "moving keys",
    "traffic": "transfers",
}


def answer(results: Readable) -> list[str]:
    """What was fastest, what it waited for, where the winner changes, who was left out and what failed."""
    study = Comparison.of(results)
    points, _ = study.select(None)
    sentences = [
        _fastest(study, points),
        _waited_for(study),
        _over_tcp(study),
        _best_model(study, points),
        *_also_ran(study, points),
        *_across_the_sweep(study),
        _break_even(study),
        *_absentees(study),
        _skipped_rounds(study),
        *_failures(study),
    ]
    return [sentence for sentence in sentences if sentence]


def goal(points: pd.DataFrame) -> str:
    """The target in words, or empty where the race is to finish."""
    targets, metrics = points["target"].dropna().unique(), metrics_of(points)
    if len(targets) != 1 or len(metrics) != 1:
        return "the target" if len(targets) else ""
    return METRICS[metrics[0]].show(targets[0], 6)


def _fastest(study: Comparison, points: pd.DataFrame) -> str:
    best, target = study.featured, goal(points)
    contenders = points[~points["label"].isin(study.baselines)]
    setting = _listed([key.phrase(best[key.column]) for key in study.conditions])
    lead = f"With {setting}, " if setting else ""
    if math.isnan(best["score"]):
        if contenders["time_s"].isna().all():
            return "No run finished." if study.runs["status"].isin(BROKEN).all() else ""
        every = " with every seed" if best["seeds"] > 1 else ""
        anywhere = " in any setting" if study.conditions else ""
        if len(contenders) == 1:
            return f"{best['label']} did not {f'reach {target}' if target else 'finish'}{every}{anywhere}."
        who = "Baselines aside, no" if study.baselines else "No"
        return f"{who} competitor {f'reached {target}' if target else 'finished'}{every}{anywhere}."

    def result(point: pd.Series) -> str:
        reached = "" if target else quality(point)
        return estimate(point, "score", "s") + (f" with {reached}" if reached else "")

    if len(contenders) == 1:
        verb = f"reached {target}" if target else "finished"
        sent = estimate(best, "bytes_sent", "B")
        return f"{lead}{best['label']} {verb} in {result(best)}, and sent {sent} in all."

    text = f"{lead}{best['label']} was fastest to {target or 'finish'}, in {result(best)}"
    others = contenders[contenders["label"] != best["label"]].dropna(subset="score")
    if others.empty:
        return f"{text}; no other got there."
    second = others.loc[others["score"].idxmin()]
    if level := [other.label for other in others.itertuples() if math.isclose(other.score, best["score"])]:
        return f"{text}, level with {_listed(level[:_MOST])}{' and more' * (len(level) > _MOST)}."
    clear = second["score"] > 1.005 * best["score"] > 0
    ratio = f" ({number(second['score'] / best['score'])} times as long)" if clear else ""
    doubt = _upsets(study, best, second)
    return f"{text}; next was {second['label']}, in {result(second)}{ratio}{doubt}."


def _upsets(study: Comparison, best: pd.Series, second: pd.Series) -> str:
    """Competitors meet the same data and graph under each seed, so seed by seed is the fair comparison."""
    column = "time_s" if math.isnan(best["target"]) else "time_to_target_s"
    ours, theirs = (
        study.runs[study.runs["point"] == point].groupby("seed")[column].mean()
        for point in study.points.index[study.points["run"].isin([best["run"], second["run"]])]
    )
    lead = (theirs - ours).dropna()
    upsets = (lead * lead.sum() < 0).sum()
    return f", though it was the faster with {upsets} of {len(lead)} seeds" if upsets else ""


def _waited_for(study: Comparison) -> str:
    run = study.run(None)
    until = run["time_s"] if math.isnan(run["time_to_target_s"]) else run["time_to_target_s"]
    if run["status"] in BROKEN or not until > 0:
        return ""
    events, sites = foreground(activity(study, None)), study.rows("sites", None)
    link = bottleneck(study.rows("links", None))
    busiest = f"busiest link was {link}, at {share(link.utilisation)} of its capacity" if link else ""
    subject = f"For {run['label']}" + f" with seed {run['seed']}" * int(study.featured["seeds"] > 1) + ", the"
    if len(study.runs) == 1:
        subject = "The"
    elif math.isnan(study.featured["score"]):
        subject = f"For {study.title(None)}, the"
    if events.empty:
        computing = sites["compute_s"].max() / run["time_s"] if has(sites, "compute_s") else 0
        parts = [f"busiest machine computed for {share(computing)} of the time" if computing else "", busiest]
        return f"{subject} {', and the '.join(filter(None, parts))}." if any(parts) else ""

    path = critical_path(events, until)
    causes = [
        (_WORK if job else _MESSAGES).get(kind, kind)
        for job, kind in zip(path["job"], path["kind"], strict=True)
    ]
    shares = ((path["end_s"] - path["start_s"]) / until).groupby(pd.Series(causes, path.index)).sum()
    shares["standing idle"] = 1 - shares.sum()
    shares = shares[shares >= 0.005].sort_values(ascending=False, kind="stable")
    text = f"{subject} time went on {_listed([f'{cause} ({share(part)})' for cause, part in shares.items()])}"
    if not sites.empty and (slow := straggler(events, path, sites["node"][sites["role"] == "agency"])):
        text += f", mostly waiting for {slow}"
    return f"{text}; the {busiest}." if busiest else f"{text}."


def _over_tcp(study: Comparison) -> str:
    timed = study.results.over_tcp
    if not timed:
        return ""
    run = study.run(int(timed["run"]))
    reached = not math.isnan(run["time_to_target_s"])
    ideal, goal = (run["time_to_target_s"], " to the target") if reached else (run["time_s"], "")
    return f"Over Linux's TCP that run would take {show(timed['time_s'], 's')}{goal}, against {show(ideal, 's')} here."


def _best_model(study: Comparison, points: pd.DataFrame) -> str:
    """The fastest to finish need not be the best; and if none met the target, one came closest."""
    metrics, featured = metrics_of(points), study.featured
    missed = math.isnan(featured["score"])
    if len(metrics) != 1 or (goal(points) and not missed):
        return ""
    values = points[metrics[0]]
    best = points.loc[values.idxmax() if METRICS[metrics[0]].rising else values.idxmin()]
    if not missed and quality(best) == quality(featured):
        return ""
    outcome = f"{quality(best)} after {estimate(best, 'time_s', 's')}"
    there = f" with {study.describe(best)}" if missed and study.conditions else ""
    if len(points) == 1:
        return f"It ended{there} at {outcome}."
    return f"The best model{there} came from {best['label']}: {outcome}."


def _also_ran(study: Comparison, points: pd.DataFrame) -> list[str]:
    sentences, target = [], goal(points)
    baseline = points["label"].isin(study.baselines)
    short = points[~baseline & (points["missed"] > 0)]
    if not short.empty and ((~baseline).sum() > 1 or study.featured["seeds"] > 1):
        names = [
            point["label"] + (f" ({setbacks(point)})" if point["missed"] < point["seeds"] else "")
            for _, point in short.iterrows()
        ]
        sentences.append(f"Short of {target}: {_clauses(names, 'and more')}.")
    for _, point in points[baseline].dropna(subset="time_s").head(1).iterrows():
        if target and point["score"] >= 0:
            outcome = f"reached {target} in {estimate(point, 'score', 's')}"
        else:
            outcome = f"ended with {quality(point)}" if quality(point) else ""
        if outcome:
            sentences.append(f"The baseline, each agency alone ({point['label']}), {outcome}.")
    return sentences


def _across_the_sweep(study: Comparison) -> list[str]:
    if not study.conditions or study.winners.empty:
        return []
    winners, settings = study.winners, study.points.drop_duplicates("setting").set_index("setting")
    if study.contenders["label"].nunique() == 1:
        ends = [winners.loc[winners["score"].idxmin()], winners.loc[winners["score"].idxmax()]]
        least, most = (f"{show(end['score'], 's')} ({study.describe(end)})" for end in ends)
        without = len(settings) - len(winners)
        rest = f"; {without:,} of {len(settings):,} settings did not get there" if without else ""
        if math.isclose(ends[0]["score"], ends[1]["score"]):
            return [f"The time is the same across the sweep{rest}."]
        return [f"Across the sweep the time runs from {least} to {most}{rest}."]

    settings["winner"] = winners["winner"]
    if len(winners) == len(settings) and winners["winner"].nunique() == 1:
        everywhere = "both" if len(settings) == 2 else f"all {len(settings):,}"
        return [f"The winner is {winners['winner'].iloc[0]} in {everywhere} settings."]
    along = max(study.conditions, key=lambda key: (key.numeric, key.unit == "bit/s", len(key.values)))
    others = [key for key in study.conditions if key != along]
    lines: dict[str, list[str]] = {}
    for _, line in settings.groupby([key.column for key in others] or (lambda _: 0), sort=False):
        lines.setdefault(_changes(line, along), []).append(study.describe(line.iloc[0], others))
    if len(lines) == 1:
        return [f"The winner {next(iter(lines))}."]
    sentences = [f"With {_either(where)}, the winner {changes}." for changes, where in lines.items()]
    if len(sentences) <= _MOST + 1:
        return sentences
    tally = [f"{label} in {wins:,}" for label, wins in winners["winner"].value_counts().items()]
    return [f"Of {len(settings):,} settings, the winner is {some(tally)}.", sentences[0], sentences[-1]]


def _changes(line: pd.DataFrame, along: Key) -> str:
    line = line.sort_values(along.column) if along.numeric else line
    steps = list(zip(line["winner"].fillna("none"), map(along.text, line[along.column]), strict=True))
    if len({winner for winner, _ in steps}) == 1:
        return f"is {steps[0][0]} throughout"
    if not along.numeric:
        return "is " + _clauses([f"{winner} with {along.phrase(value)}" for winner, value in steps])
    changes = [
        f"from {before} to {after} between {low} and {high}"
        for (before, low), (after, high) in pairwise(steps)
        if before != after
    ]
    more = [f"{count(len(changes) - _MOST, 'more time')}"] if len(changes) > _MOST else []
    noun = "the number of agencies" if along.column == "agencies.count" else along.noun
    return f"changes with {noun} {_listed(changes[:_MOST] + more)}"


def _break_even(study: Comparison) -> str:
    """With several rivals to centralizing, the winner alone does not show where each of them passes it."""
    along = next((key for key in study.conditions if key.numeric and key.unit == "bit/s"), None)
    if along is None:
        return ""
    points, setting = study.select(None, free=[along.column])
    points = points[~points["label"].isin(study.baselines)]
    central = points["label"][points["run"].isin(study.runs["run"][study.having("pooled")])]
    if central.nunique() != 1 or points["label"].nunique() < 3:
        return ""
    scores = points.pivot_table("score", along.column, "label", sort=False).sort_index()
    if (centralized := central.iloc[0]) not in scores:
        return ""
    crossings = []
    for label in scores.columns.drop(centralized):
        ahead = (scores[centralized] - scores[label]).dropna() > 0
        for (low, before), (high, after) in pairwise(ahead.items()):
            if before != after:
                verb = "pulls ahead" if after else "falls behind"
                crossings.append(f"{label} {verb} between {along.text(low)} and {along.text(high)}")
    against = f"Against {centralized}{f' with {setting}' * bool(setting)}, as {along.noun} grows"
    return f"{against}: {_clauses(crossings)}." if crossings else ""


def _absentees(study: Comparison) -> list[str]:
    runs = study.runs
    if not has(runs, "absent"):
        return []
    totals = runs["label"].value_counts()
    groups = runs.groupby(["label", "absent"], sort=False).size()
    sentences = [
        f"Never contributed under {label}{f' ({n} of {totals[label]} runs)' * int(totals[label] > 1)}: {who}."
        for (label, who), n in groups.head(_MOST).items()
    ]
    if len(groups) > _MOST:
        rest = count(groups.iloc[_MOST:].sum(), "more run")
        sentences.append(f"Agencies were left out of {rest}: see the summary's `absent` column.")
    return sentences


def _skipped_rounds(study: Comparison) -> str:
    if not has(study.runs, "skipped_rounds"):
        return ""
    runs = study.runs.dropna(subset="skipped_rounds")
    worst = runs.loc[runs["skipped_rounds"].idxmax()]
    others = f", and some in {count(len(runs) - 1, 'other run')}" * (len(runs) > 1)
    rounds = count(int(worst["skipped_rounds"]), "round")
    return f"Skipped for want of an answer by the deadline: {rounds} of {study.title(worst['run'])}{others}."


def _failures(study: Comparison) -> list[str]:
    sentences = []
    for status in BROKEN:
        runs = study.runs[study.runs["status"] == status]
        if not runs.empty:
            first = runs.iloc[0]
            which = f"run {first['run']} ({study.title(first['run'])})"
            reason = f": {first['reason'].rstrip('.')}" if isinstance(first["reason"], str) else ""
            tally = f"{len(runs):,} of {count(len(study.runs), 'run')} {status}"
            end = "" if reason.endswith("?") else "."
            sentences.append(f"{tally}, {'first' if len(runs) > 1 else 'namely'} {which}{reason}{end}")
    return sentences


def _either(settings: list[str]) -> str:
    if len(settings) <= _MOST:
        return " or ".join(settings)
    return f"{settings[0]} and in {len(settings) - 1:,} like cases"


def _clauses(parts: list[str], more: str = "…") -> str:
    return "; ".join(parts if len(parts) <= 8 else [*parts[:8], more])


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
