"""Lesson 3: real training where each agency has one class."""

from typing import Any

from netsim.lab.lessons.parts import Chart, Lesson, Question, axis, bars, line, lines, nearest
from netsim.lab.reading import run
from netsim.results.results import Results

_ACCURACIES = {"About 10%": 0.1, "About 45%": 0.45, "Above 70%": 0.85}
_ACCURACY = axis("Accuracy (%)", 0, 100)


def _train(partition: str = "by-class", every: int = 1, **protocol: Any) -> Results:
    return run(
        {
            "agencies": {"count": 10, "compute": "1000 samples/s"},
            "network": {"bandwidth": "100 Mbit/s"},
            "data": {"name": "mnist-5k", "partition": partition},
            "model": {"name": "mlp"},
            "training": {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 50, "device": "cpu"},
            "protocol": protocol,
            "evaluation": {"every": every, "every_steps": 1000},
            "output": {"model": False},
        }
    )


def _question(prompt: str, results: Results, why: str, chart: Chart) -> Question:
    accuracy = results.summary["accuracy"].item()
    return Question(prompt, *nearest(accuracy, _ACCURACIES), f"It ends at {accuracy:.1%}. {why}", chart)


def _curve(name: str, results: Results) -> dict[str, Any]:
    return line(name, results.metrics["step"], 100 * results.metrics["accuracy"])


def lesson() -> Lesson:
    tour: dict[str, Any] = {"name": "movement", "local_epochs": 3}
    mixed, alone, shared = _train("iid", **tour), _train(**tour), _train(**tour, exchange=20)
    averaged = _train(every=5, name="synchronized", rounds=100)
    released = shared.releases.query("dst == 'hub'")["samples"].sum()
    digits = {
        f"Digit {row.label}: {row.accuracy:.0%}": 100 * row.accuracy for row in alone.classes.itertuples()
    }
    return Lesson(
        "One class each",
        "One class per agency",
        {
            "Agency": "A site that holds part of the data, such as a hospital.",
            "Class": "One of the possible answers: here, a digit from 0 to 9.",
            "Accuracy": "The share of test images, which no agency has, that the model gets right.",
            "Step": "One small correction of the model, worked out from a <b>batch</b> of 50 images.",
            "Visit": "The model goes to one agency, which trains it on its images three times over, and hands it on.",
            "Round": "Here, every agency takes just one step from the same model, and their models are averaged.",
        },
        "Ten agencies hold 4,000 handwritten digits, on which a small neural network was really trained. If the "
        "images are dealt out at random, one visit to each agency gives an accuracy of "
        f"<b>{mixed.summary['accuracy'].item():.0%}</b>. But here each agency has <b>only one digit</b>.",
        [
            _question(
                "The model visits each agency in turn. What is its accuracy at the end?",
                alone,
                "Each visit teaches the model that every image is that agency's digit, and it forgets the others.",
                bars("Accuracy on each digit, after the last visit", _ACCURACY, digits),
            ),
            _question(
                "Before the visits, the agencies share 20 images of each digit. And now?",
                shared,
                f"Only {released} of the 4,000 images left their agency, and they keep every digit in view at "
                "every visit.",
                lines(
                    "Accuracy after each visit",
                    axis("Visit", 1, 10),
                    _ACCURACY,
                    _curve("Share 20 of each digit", shared),
                    _curve("Share nothing", alone),
                ),
            ),
            _question(
                "Share nothing, but make 100 rounds in place of the visits. And now?",
                averaged,
                "The average of ten steps from one model is a single step on all ten batches, so it makes no "
                "difference who holds which digit.",
                lines("Accuracy as the rounds go by", axis("Round", 0, 100), _ACCURACY, _curve("", averaged)),
            ),
        ],
    )
