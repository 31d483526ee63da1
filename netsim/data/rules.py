"""The tables of data policies: an agency's release and quality, and the coordinator's curation."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from netsim.data.conditions import Condition
from netsim.data.settings import Name, Names, as_list
from netsim.settings import Count, Keyword, Settings


def _sentence(*phrases: object, otherwise: str) -> str:
    return "; ".join(str(phrase) for phrase in phrases if phrase) or otherwise


def _renames(names: dict[str, str]) -> str:
    return ", ".join(f"{old} as {new}" for old, new in names.items())


class ReleasePolicy(Settings):
    """Which raw samples may leave an agency. It still trains on all that it holds."""

    nothing: bool = False
    """No sample leaves."""
    withhold_classes: Names = Field(default_factory=list)
    """Classes whose samples stay."""
    withhold_rows: Condition | None = None
    """Samples stay if this holds, such as `age < 18`, or if a missing value leaves it open."""
    withhold_columns: Names = Field(default_factory=list)
    """Columns that are taken out of the samples that leave."""
    max_samples: Count | None = None
    """The most samples that leave, drawn at random from those that may."""
    max_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    """The greatest share of the agency's samples that leaves."""

    @model_validator(mode="after")
    def _nothing_stands_alone(self) -> Self:
        if self.nothing and (others := [key for key, value in self if value and key != "nothing"]):
            raise ValueError(f"`{others[0]}` has no effect beside `nothing = true`; remove one of them")
        return self

    def describe(self) -> str:
        return _sentence(
            self.nothing and "releases nothing",
            self.withhold_classes and f"withholds classes {', '.join(self.withhold_classes)}",
            self.withhold_rows and f"withholds rows where {self.withhold_rows}",
            self.withhold_columns and f"withholds columns {', '.join(self.withhold_columns)}",
            self.max_samples and f"at most {self.max_samples:,} samples",
            self.max_fraction and f"at most {100 * self.max_fraction:g}% of its samples",
            otherwise="releases everything",
        )


class Quality(Settings):
    """How an agency's data is poorer than the test set."""

    label_names: dict[Name, Name] = Field(default_factory=dict)
    """The agency's own name for each class that it calls differently."""
    label_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of its samples with a wrong label: another class, or a random training sample's target."""
    flip_labels: bool = False
    """An attack: it trains with the first class as the last, the second as the last but one, and so on."""
    flip_update: Annotated[float, Field(ge=0, le=1e9)] = 0.0
    """An attack: it returns the change that training made reversed, and this many times as large."""

    def describe(self) -> str:
        return _sentence(
            self.label_names and f"labels {_renames(self.label_names)}",
            self.label_noise and f"{100 * self.label_noise:g}% of labels wrong",
            self.flip_labels and "labels flipped",
            self.flip_update and f"updates reversed, times {self.flip_update:g}",
            otherwise="as given",
        )


class Transform(Settings):
    """A correction to a numeric column: times `scale`, plus `offset`, then clipped."""

    column: Name
    """The column to change."""
    scale: float = 1.0
    """The factor."""
    offset: float = 0.0
    """What is added after scaling."""
    low: float | None = None
    """Smaller values are raised to this."""
    high: float | None = None
    """Greater values are lowered to this."""
    where: Condition | None = None
    """The rows to change, such as `site == 'oslo'`; by default all."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if (self.scale, self.offset, self.low, self.high) == (1, 0, None, None):
            raise ValueError("it changes nothing; give `scale`, `offset`, `low` or `high`")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ValueError("`low` is above `high`")
        return self


class Curation(Settings):
    """What the coordinator does with raw samples that reach it, in the order of these keys."""

    relabel: dict[Name, Name] = Field(default_factory=dict)
    """The class that each label stands for."""
    transform: Annotated[list[Transform], BeforeValidator(as_list)] = Field(default_factory=list)
    """Corrections to numeric columns."""
    reject: Annotated[
        list[Annotated[Literal["unknown-label", "missing", "duplicate"], Keyword]], BeforeValidator(as_list)
    ] = Field(default_factory=list)
    """Invalid samples to turn away: with a label that is no class, with a missing value, or repeated."""
    drop_classes: Names = Field(default_factory=list)
    """Classes to filter out."""
    drop_rows: Condition | None = None
    """Samples for which this holds are filtered out, such as `chol == 0`."""

    def describe(self) -> str:
        return _sentence(
            self.relabel and f"relabels {_renames(self.relabel)}",
            self.transform and f"transforms {', '.join(step.column for step in self.transform)}",
            self.reject and f"rejects {', '.join(self.reject)}",
            self.drop_classes and f"drops classes {', '.join(self.drop_classes)}",
            self.drop_rows and f"drops rows where {self.drop_rows}",
            otherwise="accepts everything",
        )
