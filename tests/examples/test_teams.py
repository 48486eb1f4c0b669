import runpy


def test_the_research_team_plans_maps_writes_and_revises():
    result = runpy.run_path("examples/research.py")["team"].run_sync("Why?")
    assert result.output.startswith("Draft 2")
    assert "Question: Why?\n- Notes on Causes (Why?).\n- Notes on Effects" in result.output
    assert {path: row.calls for path, row in result.usage.by_brick.items()} == {
        "research/planner": 1,
        "research/studies/researcher": 3,
        "research/writer": 2,
        "research/critic": 2,
    }


def test_the_supervisor_answers_from_both_workers():
    result = runpy.run_path("examples/supervisor.py")["team"].run_sync("Can we ship 30 lamps?")
    assert result.output == "42 in stock. 30 cost $735.00."
    assert result.usage.under("sales/lead").calls == 6
