"""Demonstrations, as people and spreadsheets save them."""

import pytest

import spotrl
from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.parse.table import Table


def read(tmp_path, text):
    (path := tmp_path / "logs.csv").write_bytes(text.encode())
    return {name: list(values) for name, values in Table(path).columns.items()}


@pytest.mark.parametrize(
    "text",
    [
        "step,observation,action\n0,1.234,1\n1,-0.5,0\n",
        "\ufeffObservation , Action,note\r\n 1.234 ,TRUE,café\r\n,,\r\n-5E-01,FALSE,\r\n\r\n",
        "sep=;\nLogs of March;\n\nobservation;action\n1,234;1\n-0,5;0",
        'observation,action\n"1,234",1\nobservation,action\n"\N{MINUS SIGN}0,5",0',
        "observation\taction\r1.234\t1\r-.5\t0",
    ],
)
def test_it_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == {"observation": [1.234, -0.5], "action": [1, 0]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1;1\n;0", "row 3, column observation: is empty"),
        ("1;#N/A", "row 2, column action: '#N/A' is not a plain number"),
        ("nan;1", "'nan' is not a plain number"),
        ("1.234,5;1", "is not a plain number"),
        ("1.234;1\n2;0", "row 2, column observation: '1.234' may be a fraction or have thousands"),
        ("1,5;1\n2.5;0", "row 2, column observation: '1,5' may be"),
        ("1;2;3", "row 2 has 3 cells, under 2 names"),
        ("", "has no rows"),
    ],
)
@pytest.mark.parametrize("delimiter", ";\t")
def test_what_is_ambiguous_is_refused_with_its_row_and_column(tmp_path, rows, cause, delimiter):
    with pytest.raises(RefusedError, match=cause):
        read(tmp_path, f"observation;action\n{rows}".replace(";", delimiter))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            "warm_start: {demonstrations: logs.csv}",
            "logs.csv: row 3, column policy: it has rows of",
        ),
        ("warm_start: {demonstrations: lost.csv}", "lost.csv: cannot be read"),
        ("warm_start: {imitat: a:b}", "warm_start.imitat: unknown key; did you mean imitate"),
        ("warm_start: {imitate: rule}", "warm_start.imitate: must be a rule, like module:function"),
        ("baselines: battery:rule", "must give each a name"),
        ("baselines: {random: a:b}", "random play is always one"),
        (
            "baselines: {a: a:b}\nprimary: {runners: 0}\nsecondary: {}",
            "the export plays no episodes",
        ),
    ],
)
def test_a_spec_is_refused_before_anything_starts(tmp_path, keys, cause):
    (tmp_path / "logs.csv").write_text("policy,observation,action\na,1,1\nb,1,1")
    (spec := tmp_path / "job.yaml").write_text(f"env: A-v0\nstop: {{env_steps: 9}}\n{keys}")
    with pytest.raises(RefusedError, match=cause):
        spotrl.validate(spec)
