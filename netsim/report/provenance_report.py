"""What the final model descends from, as a W3C PROV document."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from .comparison import Comparison, Readable

if TYPE_CHECKING:
    from prov.model import ProvDocument


def provenance(results: Readable, run: int | None = None) -> "ProvDocument":
    """Whose data and updates went into a run's final model, in which rounds and under which policies.

    An agency with no part in the model, and whose samples never moved, is not in the document.
    """
    study = Comparison.of(results)
    lineage = _Lineage(study.results.name, int(study.run(run)["run"]))
    contributions = study.rows("contributions", run).to_dict("records")
    releases = study.rows("releases", run).to_dict("records")
    stages = study.rows("stages", run).to_dict("records")
    for stage in stages:
        lineage.add_stage(stage, final=stage is stages[-1])
    for contribution in contributions:
        lineage.add_contribution(contribution)
    contributors = {(row["stage"], row["agency"]) for row in contributions}
    for release in releases:
        lineage.add_release(release, used=(release["stage"], release["origin"]) in contributors)
    return lineage.document


class _Lineage:
    def __init__(self, study: str, run: int) -> None:
        from prov.model import ProvDocument

        self.document = ProvDocument()
        self.terms = self.document.add_namespace("netsim", "urn:netsim:terms:")
        self.things = self.document.add_namespace("run", f"urn:netsim:{quote(study, safe='')}:{run}:")
        self.known: dict[tuple[Any, ...], Any] = {}
        self.moves = 0

    def record(self, make: Any, kind: str, *name: Any, label: str, **attributes: Any) -> Any:
        """The record of that kind and name, made on first mention. Names are escaped; labels are as typed."""
        if (kind, *name) not in self.known:
            identifier = self.things["/".join(quote(str(part), safe="") for part in (kind.lower(), *name))]
            given = {self.terms[key]: value for key, value in attributes.items() if _given(value)}
            described: dict[Any, Any] = {"prov:type": self.terms[kind], "prov:label": label, **given}
            self.known[kind, *name] = make(identifier, other_attributes=described)
        return self.known[kind, *name]

    def site(self, name: str) -> Any:
        return self.record(self.document.agent, "Site", name, label=name)

    def data(self, agency: str) -> Any:
        if ("Data", agency) not in self.known:
            data = self.record(self.document.entity, "Data", agency, label=f"data of {agency}")
            data.wasAttributedTo(self.site(agency))
        return self.known["Data", agency]

    def policy(self, kind: str, site: str, stage: int, text: Any) -> Any:
        return self.record(self.document.entity, kind, stage, site, label=text) if _given(text) else None

    def add_stage(self, row: dict[str, Any], final: bool) -> None:
        document, stage = self.document, int(row["stage"])
        details = {key: row[key] for key in ("protocol", "start", "start_s", "end_s")}
        learning = self.record(document.activity, "Learning", stage, label=f"stage {stage}", **details)
        label = "final model" if final else f"model of stage {stage}"
        model = self.record(document.entity, "Model", stage, label=label, model=row["model"], final=final)
        model.wasGeneratedBy(learning)
        if row["start"] != "scratch" and (earlier := self.known.get(("Model", stage - 1))):
            learning.used(earlier, attributes={"prov:role": row["start"]})
            model.wasDerivedFrom(earlier, learning)

    def add_contribution(self, row: dict[str, Any]) -> None:
        document, stage, agency = self.document, int(row["stage"]), row["agency"]
        model, learning, data = self.known["Model", stage], self.known["Learning", stage], self.data(agency)
        policy = self.policy("ReleasePolicy", agency, stage, row["policy"])
        document.wasAssociatedWith(learning, self.site(agency), policy)
        model.wasDerivedFrom(data, learning, attributes={self.terms["samples"]: int(row["samples"])})
        if row["updates"]:
            details = {
                "rounds": row["rounds"],
                "updates": int(row["updates"]),
                "samples": int(row["samples"]),
            }
            updates = self.record(
                document.entity, "Updates", stage, agency, label=f"updates of {agency}", **details
            )
            updates.wasAttributedTo(self.site(agency))
            updates.wasDerivedFrom(data)
            learning.used(updates)
            model.wasDerivedFrom(updates, learning)

    def add_release(self, row: dict[str, Any], used: bool) -> None:
        if not row["samples"]:
            return
        document, stage, origin = self.document, int(row["stage"]), row["origin"]
        self.moves += 1
        label = f"samples of {origin}, from {row['src']} to {row['dst']}"
        counts = {key: int(row[key]) for key in ("samples", "withheld", "rejected") if _given(row[key])}
        route = {key: row[key] for key in ("origin", "src", "dst", "purpose", "bytes")}
        samples = self.record(document.entity, "Samples", self.moves, label=label, **counts, **route)
        move = self.record(document.activity, "Release", self.moves, label=f"release of {label}")
        move.used(self.data(origin))
        samples.wasGeneratedBy(move)
        samples.wasDerivedFrom(self.data(origin), move)
        for role, site, policy in (
            ("sender", row["src"], self.policy("ReleasePolicy", origin, stage, row["policy"])),
            ("receiver", row["dst"], self.policy("Curation", row["dst"], stage, row["curation"])),
        ):
            document.wasAssociatedWith(move, self.site(site), policy, other_attributes={"prov:role": role})
        if used:
            self.known["Learning", stage].used(samples)


def _given(value: Any) -> bool:
    return not pd.isna(value) and value != ""
