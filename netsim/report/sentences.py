"""The answer, in a few sentences."""

import math
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from netsim.errors import counted
from netsim.units import show

from .causes import time_shares, waited_for, would_take
from .comparison import BROKEN, Comparison, Readable, has, metrics_of, setbacks, unequal_work
from .trends import across_the_sweep, against_centralized, enough_bandwidth
from .verdicts import Verdict
from .wording import estimate, listed, named, number, quality, quoted, share

_MOST = 3
"""Sentences of one sort. The table and the figures have the rest."""


def answer(results: Readable) -> list[str]:
    """Who won, where that changes, what each waited for, who was left out and what failed, in order of weight."""
    study = Comparison.of(results)
    points, _ = study.select(None)
    sweep = across_the_sweep(study)
    sentences = [
        _verdict(study, points),
        _stand_in(study),
        _guessing(study, points),
        _privacy(points),
        *sweep[:1],
        _seed_by_seed(study, points),
        *sweep[1:],
        against_centralized(study),
        enough_bandwidth(study),
        *_also_ran(study, points),
        _worst_site(study),
        *_waiting(study),
        *_of_the_app(study),
        *_absentees(study),
        _skipped_rounds(study),
        *_failures(study),
        spread_note(study),
    ]
    return [sentence.strip() for sentence in sentences if sentence]


def goal(points: pd.DataFrame) -> str:
    """The target in words, or empty where the race is to finish."""
    targets, metrics = points["target"].dropna().unique(), metrics_of(points)
    if len(targets) != 1 or len(metrics) != 1:
        return "the target" if len(targets) else ""
    return metrics[0].show(targets[0], 6)


def spread_note(study: Comparison) -> str:
    points = study.points
    if (seeds := study.seeds) == 1:
        return ""
    all_of_them = (points["seeds"] == seeds).all() and not (points["diverged"] + points["failed"]).any()
    over = f"{seeds} seeds" if all_of_them else f"those of the {seeds} seeds that ran to their end"
    return f"Values are means over {over}, with the lowest and the highest in brackets."


def _verdict(study: Comparison, points: pd.DataFrame) -> str:
    best, target = study.featured, goal(points)
    contenders = points[~points["label"].isin(study.baselines)]
    verdict = study.verdicts[best["setting"]]
    if verdict.kind == "none":
        return _nobody(study, contenders, target)
    setting = listed(_setting(study))
    opening = [f"with {setting}"] if setting else []
    if best["budgeted"]:
        opening.append(f"within {show(points['until_s'].max(), 's')}")
    lead = f"{' and '.join(opening)}, " if opening else ""
    text = _outcome(verdict, contenders.sort_values("rank", kind="stable"), target)
    sentence = f"{lead}{text}."
    # A competitor's name keeps its case.
    return sentence if sentence.startswith(quoted(best["label"])) else sentence[0].upper() + sentence[1:]


def _outcome(verdict: Verdict, contenders: pd.DataFrame, target: str) -> str:
    ranked = [point for _, point in contenders.dropna(subset="rank").iterrows()]
    best, rest = ranked[0], [point for point in ranked if point.name not in verdict.points]
    name, budgeted = quoted(best["label"]), best["budgeted"]

    def result(point: pd.Series) -> str:
        time, reached = estimate(point, "score", "s"), "" if target else quality(point)
        if unequal_work(contenders):
            time += f" for {number(point['passes'])} pass{'es' * (point['passes'] != 1)} over the data"
        return f"with {reached}" if budgeted else f"in {time}" + f" with {reached}" * bool(reached)

    if len(contenders) == 1:
        verb = f"reached {target}" if target else "ended" if budgeted else "finished"
        return f"{name} {verb} {result(best)}, and sent {estimate(best, 'bytes_sent', 'B')} in all"
    every = " with every seed" if best["seeds"] > 1 else ""
    if verdict.kind == "alone":
        return f"only {name} {f'reached {target}' if target else 'finished'}{every}, {result(best)}"
    if verdict.kind == "unlike":
        return f"there is no winner, since {_unlike(ranked)}"
    first = "best" if budgeted else f"fastest to {target or 'finish'}"
    if verdict.kind == "close":
        close = [
            point
            for point in ranked
            if point.name in verdict.points and (point is best or not point["level"])
        ]
        field = listed((f"{quoted(point['label'])} {result(point)}" for point in close), _MOST)
        doubt = (
            f"{quoted(close[1]['label'])} was ahead with {close[1]['upsets']:.0f} of {best['seeds']} seeds"
            if close[1]["upsets"]
            else f"{name} was never behind, but its lead varies too much for {best['seeds']} seeds to settle it"
        )
        return f"it is too close to call which was {first}: {field}; {doubt}"
    # One that got there with only some seeds may have been faster with those.
    among = f", of those that got there{every}" * bool(
        (contenders["seconds"].notna() & contenders["rank"].isna()).any()
    )
    if verdict.kind == "tied":
        text = f"{named(verdict.names, 4)} tied{f' for {first}' if rest else ''}{among}, {result(best)}"
    else:
        text = f"{name} was {first}{among}, {result(best)}"
    if not rest:
        return text
    ratio = rest[0]["ratio"]
    longer = f", or {number(ratio)} times as long" if 1.005 < ratio < math.inf else ""
    return f"{text}; next was {quoted(rest[0]['label'])}, {result(rest[0])}{longer}"


def _unlike(ranked: list[pd.Series]) -> str:
    if len({point["metric"] for point in ranked} - {None}) > 1 and ranked[0]["budgeted"]:
        return "the runs are scored by different metrics"
    if all(point["guessing"] for point in ranked):
        return "no model is of any use"
    alike = [point for point in ranked if point["metric"] is ranked[0]["metric"]]
    best = min(alike, key=lambda point: point["shortfall"])
    quickest = next(point for point in alike if point is not best)
    took = (
        f"{quoted(p['label'])} took {estimate(p, 'score', 's')} for {quality(p)}" for p in (quickest, best)
    )
    return f"the runs end at different quality: {', and '.join(took)}. Set evaluation.target to race them"


def _nobody(study: Comparison, contenders: pd.DataFrame, target: str) -> str:
    best = study.featured
    if study.runs["status"].isin(BROKEN).all():
        return "No run finished."
    if best["budgeted"] and math.isnan(best["quality"]) and not setbacks(best):
        return f"Nothing was trained, so there is no best model after {show(best['until_s'], 's')}."
    every = " with every seed" if study.contenders["seconds"].notna().any() else ""
    anywhere = " in any setting" if study.conditions else ""
    if len(contenders) == 1:
        return (
            f"{quoted(best['label'])} did not {f'reach {target}' if target else 'finish'}{every}{anywhere}."
        )
    who = "Baselines aside, no" if study.baselines else "No"
    return f"{who} competitor {f'reached {target}' if target else 'finished'}{every}{anywhere}."


def _there(study: Comparison) -> str:
    """Opens a sentence that returns to the featured setting."""
    return f"With {listed(_setting(study))}, " if study.conditions else ""


def _setting(study: Comparison) -> list[str]:
    return [key.phrase(study.featured[key.column]) for key in study.conditions]


def _seed_by_seed(study: Comparison, points: pd.DataFrame) -> str:
    best = study.featured
    beaten = points[points["beaten"] & (points["ratio_low"] > 0)].sort_values("rank", kind="stable")
    if beaten.empty or best["seeds"] == 1 or study.verdicts[best["setting"]].kind == "unlike":
        return ""
    shares = [
        " to ".join(dict.fromkeys(f"{1 / ratio:.2g}" for ratio in (point["ratio_high"], point["ratio_low"])))
        + f" of {'that' if rank else 'the time'} of {quoted(point['label'])}"
        for rank, point in enumerate(beaten.head(_MOST + 1).to_dict("records"))
    ]
    lead = f"{_there(study)}seed" if study.conditions else "Seed"
    return f"{lead} by seed, {quoted(best['label'])} took {listed(shares)}."


def _stand_in(study: Comparison) -> str:
    if not has(study.runs, "trained_bytes"):
        return ""
    runs = study.runs.dropna(subset="trained_bytes")
    run = runs[runs["run"] == study.featured["run"]] if study.featured["run"] in set(runs["run"]) else runs
    small, large = (show(run[column].iloc[0], "B") for column in ("trained_bytes", "model_bytes"))
    some = "A" if len(runs) == study.runs["time_s"].count() else f"In {len(runs):,} of the runs a"
    return (
        f"{some} model of {small} was trained and charged as one of {large}, "
        "so the times are the large model's and the quality is the small one's."
    )


def _guessing(study: Comparison, points: pd.DataFrame) -> str:
    useless = points[points["guessing"]]
    best = study.featured
    if useless.empty:
        metric, constant = best["metric"], best["constant_score"]
        trivial = metric and metric.meets(constant, best["target"])
        return (
            f"A constant guess meets that target too: it gets {metric.show(constant, 3)}." if trivial else ""
        )
    first = useless.iloc[0]
    who = (
        "The model"
        if len(points) == 1
        else f"The model{'s' * (len(useless) > 1)} of {named(useless['label'], 4)}"
    )
    verb = "are" if len(useless) > 1 else "is"
    constant = first["metric"].show(first["constant_score"], 3)
    return f"{who} {verb} no better than a constant guess, which gets {constant}."


def _waiting(study: Comparison) -> list[str]:
    """The featured run's causes in full, and its nearest rivals' greatest."""
    featured, *rivals = study.featured_runs
    run = study.run(featured)
    subject = "It"
    if len(study.runs) > 1:
        where = listed(_setting(study) + [f"seed {run['seed']}"] * (study.seeds > 1))
        subject = f"With {where}, " * bool(where) + quoted(run["label"])
    causes = " ".join(waited_for(study, featured, subject))
    # The page may put a figure between two sentences, so each names its subject.
    name = quoted(run["label"]) if causes and len(study.runs) > 1 else subject
    shares = time_shares(study, featured)
    sentences = list(filter(None, [causes, shares and f"{name} spent its time on {shares}."])) or [""]
    if tcp := study.results.over_tcp:
        sentences[-1] += (
            f" Over Linux's TCP {would_take(tcp, tcp['time_s'])}, against {show(tcp['own_s'], 's')} here."
        )
    level = set(study.points["run"][study.points["level"]])
    for rival in [rival for rival in rivals if rival not in level][:_MOST]:
        sentences += waited_for(study, rival, quoted(study.run(rival)["label"]))[:1]
    return sentences


def _of_the_app(study: Comparison) -> Iterator[str]:
    if bare := study.results.findings.get("without_runtime"):
        own, whole = max(0, bare["own_s"] - bare["time_s"]), bare["own_s"]
        yield (
            f"Flower's own time, for polling, starting processes and moving chunks, is {share(own / whole)} of "
            f"that run's: {show(own, 's')} of {show(whole, 's')}."
        )
    summary = study.results.summary
    for total, first, what, noun in (
        ("client_errors", "client_error", "the ClientApp raised", "error"),
        ("lost_replies", "lost_reply", "the server had no reply to", "message"),
    ):
        if has(summary, total):
            run, times, where = summary.dropna(subset=total)[["run", total, first]].iloc[0]
            yield f"In run {run} {what} {counted(int(times), noun)}, the first at {where}."
    if has(summary, "app_metrics"):
        yield f"For a score, set evaluation.metric to one of the app's: {summary['app_metrics'].dropna().iloc[0]}."


def _also_ran(study: Comparison, points: pd.DataFrame) -> list[str]:
    target, baseline = goal(points), points["label"].isin(study.baselines)
    unranked = points[
        ~baseline & points["score"].isna() & (points["missed"].gt(0) | points["seconds"].notna())
    ]
    parts = []
    for _, point in unranked.head(2 * _MOST).iterrows():
        arrived = point["seeds"] - point["missed"] - point["diverged"] - point["failed"]
        if 0 < arrived < point["seeds"]:
            verb = f"reached {target}" if target else "finished"
            outcome = f"{verb} with {arrived} of {point['seeds']} seeds, in {estimate(point, 'seconds', 's')}"
        else:
            short = " fell short, and" * bool(point["missed"])
            outcome = f"{short} ended after {estimate(point, 'time_s', 's')}".lstrip()
            outcome += f" with {quality(point)}" * bool(quality(point))
        parts.append(f"{quoted(point['label'])} {outcome}")
    sentences = [f"{_there(study)}{'; '.join(parts)}."] if parts else []
    for _, point in points[baseline].dropna(subset="time_s").head(1).iterrows():
        if target and point["score"] >= 0:
            outcome = f"reached {target} in {estimate(point, 'score', 's')}"
        else:
            outcome = f"ended with {quality(point)}" if quality(point) else ""
        if outcome:
            sentences.append(f"The baseline, each agency alone ({point['label']}), {outcome}.")
    return sentences


def _worst_site(study: Comparison) -> str:
    best = study.featured
    if math.isnan(best["worst_site"]):
        return ""
    sites, metric = study.rows("sites", None), best["metric"]
    where = ""
    if has(sites, metric.name) and best["seeds"] == 1:
        scores = sites.set_index("node")[metric.name].dropna()
        where = f", {quoted(scores.idxmin() if metric.rising else scores.idxmax())}"
    return (
        f"On the sites' own test sets, {quoted(best['label'])} has {quality(best, 'mean_site')} on average, "
        f"and {quality(best, 'worst_site')} at the worst{where}."
    )


def _privacy(points: pd.DataFrame) -> str:
    """What each ε buys, the strictest first."""
    private = points.dropna(subset="epsilon").sort_values("epsilon", kind="stable")
    if private.empty:
        return ""
    parts = [
        f"ε = {estimate(point, 'epsilon')} for {quoted(point['label'])}"
        + f", with {quality(point)}" * bool(quality(point))
        for point in private.head(2 * _MOST).to_dict("records")
    ]
    plain = points[points["epsilon"].isna() & points["shortfall"].notna()].nsmallest(1, "shortfall")
    parts += [
        f"with no noise, {quoted(point['label'])} has {quality(point)}" for point in plain.to_dict("records")
    ]
    return f"The privacy spent by the end is {'; '.join(parts)}."


def _absentees(study: Comparison) -> list[str]:
    runs = study.runs
    if not has(runs, "absent"):
        return []
    totals = runs["label"].value_counts()
    groups = runs.groupby(["absent", "label"], sort=False).size()
    sentences = []
    for who, counts in islice(groups.groupby("absent", sort=False), _MOST):
        labels = (
            quoted(label) + f" ({n} of {totals[label]} runs)" * int(totals[label] > 1)
            for (_, label), n in counts.items()
        )
        sentences.append(f"Never contributed under {listed(labels, 4)}: {who}.")
    if rest := runs["absent"].value_counts(sort=False).iloc[_MOST:].sum():
        sentences.append(
            f"Agencies were left out of {counted(rest, 'more run')}: see the summary's `absent` column."
        )
    return sentences


def _skipped_rounds(study: Comparison) -> str:
    if not has(study.runs, "skipped_rounds"):
        return ""
    runs = study.runs.dropna(subset="skipped_rounds")
    worst = runs.loc[runs["skipped_rounds"].idxmax()]
    others = f", and some in {counted(len(runs) - 1, 'other run')}" * (len(runs) > 1)
    rounds = counted(int(worst["skipped_rounds"]), "round")
    return f"Skipped for want of an answer by the deadline: {rounds} of {study.title(worst['run'])}{others}."


def _failures(study: Comparison) -> list[str]:
    sentences = []
    for status in BROKEN:
        runs = study.runs[study.runs["status"] == status]
        if not runs.empty:
            first = runs.iloc[0]
            which = f"run {first['run']} ({study.title(first['run'])})"
            reason = f": {first['reason'].rstrip('.')}" if isinstance(first["reason"], str) else ""
            tally = f"{len(runs):,} of {counted(len(study.runs), 'run')} {status}"
            end = "" if reason.endswith("?") else "."
            sentences.append(f"{tally}, {'first' if len(runs) > 1 else 'namely'} {which}{reason}{end}")
    return sentences
