"""What the report and the errors say of an app."""

import pytest

import netsim
from netsim.errors import InputError


def test_the_answer_names_a_missed_timeout_and_the_metrics_to_choose_from(app):
    results = app.write("main = lambda *given: fedavg(*given, timeout=3.5)").run()
    answer = " ".join(netsim.report.answer(results))
    assert "no reply to 2 messages, the first at a2: it missed the app's timeout of 3.5 s." in answer
    assert "one of the app's: train_loss, mean." in answer


def test_a_plan_for_a_metric_that_the_app_lacks_is_bad_input(app):
    with pytest.raises(InputError, match=r"scenario: evaluation\.metric: the app has no metric `accuracy`"):
        netsim.plan(app.scenario(plan={"within": "1 h"}, evaluation={"target": 0.9}))


def test_an_app_with_no_strategy_keeps_its_model(app):
    with pytest.raises(InputError, match="no strategy made one"):
        app.write("main = lambda *_: None").run().model()
