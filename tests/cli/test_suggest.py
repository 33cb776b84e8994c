"""``phimap suggest``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SUGGEST = "suggest runs.csv --target gain --seed 0"
THREE = """run,day,heat,steps,solvent,vessel,gain
1,2024-03-01,20.5,1,water,glass,3.1
2,2024-03-02,60.0,4,oil,glass,5.2
3,2024-03-04,41.5,2,ether,glass,4.4
"""


def gain(runs):
    return -((runs.heat - 55) ** 2) / 200 - (runs.steps - 3) ** 2 / 2 + 2 * (runs.solvent == "oil")


def test_three_runs_give_settings_of_the_tables_own_kinds(run):
    Path("runs.csv").write_text(THREE)
    out = run(f"{SUGGEST} --maximize -n 4").table
    assert list(out)[:5] == ["heat", "steps", "solvent", "vessel", "gain_predicted"]
    assert len(out.iloc[:, :3].drop_duplicates()) == 4 and out.heat.between(20.5, 60).all()
    assert out.steps.dtype == int and out.steps.between(1, 4).all()
    assert set(out.solvent) <= {"water", "oil", "ether"} and set(out.vessel) == {"glass"}
    assert (out.gain_low < out.gain_predicted).all() and (out.gain_predicted < out.gain_high).all()
    out = run(f"{SUGGEST} -n 3 --bound heat=70:70 --bound steps=5.1:5.9").table
    assert set(out.heat) == {70} and out.steps.between(5.1, 5.9).all()


def test_one_category_in_two_spellings_is_warned_of(run):
    Path("runs.csv").write_text(THREE.replace("oil", "Water"))
    assert "'water', 'Water', which count as different" in " ".join(run(SUGGEST).stderr.split())


@pytest.mark.slow
def test_a_few_rounds_find_the_best_of_mixed_settings(run):
    Path("runs.csv").write_text(THREE)
    runs = pd.read_csv("runs.csv")[["heat", "steps", "solvent"]]
    for _ in range(5):
        runs.assign(gain=gain(runs)).to_csv("runs.csv", index=False)
        out = run(f"{SUGGEST} --maximize -n 3 --bound heat=0:100 --bound steps=1:8").table
        runs = pd.concat([runs, out[list(runs)]], ignore_index=True)
    assert gain(runs).max() > 1.8  # of 2; about one random run in 200 is as good


@pytest.mark.parametrize(("way", "best"), [("", 0.3), ("--maximize", 1.0)])
def test_it_goes_the_way_that_was_asked(run, way, best):
    x = np.array([0, 0.15, 0.45, 0.6, 0.75, 0.9])
    pd.DataFrame({"x": x, "gain": (x - 0.3) ** 2 - 1}).to_csv("runs.csv", index=False)
    assert run(f"{SUGGEST} {way} --bound x=0:1").table.x[0] == pytest.approx(best, abs=0.05)


def test_no_run_is_suggested_twice_and_candidates_keep_their_columns(run):
    Path("runs.csv").write_text("x,gain\n1,1\n2,4\n6,2\n3,\n")
    assert sorted(run(f"{SUGGEST} -n 2").table.x) == [4, 5]
    assert "are 2 new rows" in run(f"{SUGGEST} -n 3", status=2).stderr
    Path("c.csv").write_text("label,x\na,3\nb,2\nc,3.5\nd,3.5\ne,9\nf,30\n")
    out = run(f"{SUGGEST} -n 2 --candidates c.csv --bound x=0:10").table
    assert sorted(out.label) == ["c", "e"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--bound heat=", "is no range"),
        ("--bound heat=1", "is no range"),
        ("--bound heat=:4", "is no range"),
        ("--bound 1:4", "is no range"),
        ("--bound heat=9:1", "is reversed"),
        ("--bound heet=1:9", "Did you mean 'heat'"),
        ("--bound gain=1:9", "which is no input"),
        ("--bound solvent=1:9", "holds categories"),
        ("--limit gain=4: --limit gain=:3", "contradict each other"),
        ("--limit gain=:", "is no range"),
        ("--limit gain=5:1", "is reversed"),
        ("-t gain:max", "names 'gain' twice"),
        ("-t heat:high", "End it in :min or :max"),
        ("--sum heat=3", "two columns or more"),
        ("--sum heat,solvent=3", "holds categories"),
        ("--sum heat,steps=3 --sum heat,run=4", "names 'heat' twice"),
        ("--sum heat,steps=90 --bound heat=0:50 --bound steps=1:9", "cannot add up to 90"),
        ("--sum heat,steps=10 --levels heat=1,8 --levels steps=1,5", "No row is allowed"),
        ("--log heat --bound heat=0:9", "must lie above 0"),
        ("--levels heat=", "lacks a value"),
        ("--levels heat=1,2 --bound heat=5:9", "No level of 'heat'"),
        ("--drop gain", "is a result"),
    ],
)
def test_a_bad_request_is_named(run, options, message):
    Path("runs.csv").write_text(THREE)
    assert message in run(f"{SUGGEST} {options}", status=2).stderr


@pytest.mark.parametrize("name", ["runs.csv", "runs.parquet", "runs.xlsx"])
def test_a_header_alone_gets_a_first_design(run, name):
    empty = pd.DataFrame(columns=["run", "a", "b", "solvent", "gain", "notes"])
    getattr(empty, "to_" + name[5:].replace("xlsx", "excel"))(name, index=False)
    line = f"suggest {name} -t gain -n 6 --sum a,b=10"
    assert "no range for 'solvent'" in run(line, status=2).stderr
    out = run(f"""{line} --levels 'solvent=water,"1,4-dioxane"'""").table
    assert list(out) == ["a", "b", "solvent"] and np.allclose(out.a + out.b, 10)
    assert out.solvent.value_counts().to_dict() == {"water": 3, "1,4-dioxane": 3}


def test_several_aims_name_the_rows_of_the_front(run):
    Path("runs.csv").write_text("x,gain,cost\n0.1,1,1\n0.3,2,5\n0.5,3,2\n0.7,failed,\n0.9,4,9\n")
    done = run("suggest runs.csv -t gain:max -t cost --limit cost=:6 --seed 0")
    assert "On the front are the rows 2, 4." in done.stderr and "1 failed" in done.stderr
    assert {"cost_predicted", "chance_within_limits", "chance_of_success"} < set(done.table)
