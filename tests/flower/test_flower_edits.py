def test_an_edit_during_a_run_does_not_reach_it(app):
    app.write("progress = lambda *_: Path(__file__).write_text('broken(') and None")
    assert app.run().summary["status"][0] == "done"
