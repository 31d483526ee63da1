"""The lessons. Each question asks for a prediction, and the engine then says which option was right."""

from netsim.lab.lessons import consensus, ocean, skew, trade_off

LESSONS = (trade_off.data_or_model, trade_off.kind_formula, skew.lesson, consensus.lesson, ocean.lesson)
