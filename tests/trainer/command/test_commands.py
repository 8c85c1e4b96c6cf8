"""A user's command, as real processes on the local cloud."""

import json

import psutil
import pytest
from support.commands import USUAL, story
from support.waiting import wait_for

import spotrl
from spotrl.checks.doctor import live

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("commands")]


def committed(run, count):
    return run.wait(lambda status: status.checkpoints_committed >= count)


def test_it_gets_its_arguments_as_text_and_its_model_is_published_unchecked(scripts):
    code = """
    stray = subprocess.Popen(["env", "-i", "sleep", "600"], start_new_session=True)
    (shared / "stray").write_text(str(stray.pid))
    (shared / "path").write_text(os.environ["PYTHONPATH"].split(":")[1])
    (model / "my model é").write_text(json.dumps([sys.argv[1:], os.environ["SPOTRL_SEED"]]))
    (model / "model.json").write_text(str("RAY_ADDRESS" in os.environ))
    (model / "outside").symlink_to(shared / "stray")
    report(env_steps=10, episode_return=1, loss=0.5)
    open(os.environ["SPOTRL_METRICS_FILE"], "a").write('{"env_steps": \\n')
    report(env_steps=20, episode_return=2)
    """
    values = {"lr": 3e-5, "steps": 1e6, "note": "$(touch x); 'é'", "layers": [8, 8]}
    run = scripts.start(code, hyperparameters=values, seed=7, environment={"PYTHONPATH": "mine"})
    status, files = run.wait(), scripts.model(run)
    assert (status.state, status.progress.env_steps, status.serial) == ("succeeded", 20, 1)
    words = [
        "--lr",
        "0.00003",
        "--steps",
        "1000000",
        "--note",
        values["note"],
        "--layers",
        "[8, 8]",
    ]
    assert json.loads(files.pop("my model é")) == [words, "7"]
    assert json.loads(files.pop("model.json"))["checked"] is False
    assert files == {"own-model.json": "False"}
    assert [(n["env_steps"], n["episode_return"]) for n in run.metrics()] == [(10, 1), (20, 2)]
    assert "1 bad lines of metrics were skipped" in story(run)
    assert "'outside' is not" in story(run)
    assert "custom.loss" in run.report()
    assert (scripts.shared / "path").read_text() == "mine"
    assert not psutil.pid_exists(int((scripts.shared / "stray").read_text()))
    with pytest.raises(spotrl.RefusedError, match="ran a command"):
        run.evaluate()


def test_a_kill_between_two_files_leaves_the_last_whole_set_and_repeated_steps_appear_once(scripts):
    code = """
    if epoch == 1:
        (saves / "big").write_text("unchanged")
        for n in (1, 2, 3):
            report(env_steps=100 * n, episode_return=n)
            (saves / "a").write_text(f"a{n}")
            (saves / "b").write_text(f"b{n}")
            wait_for(f"after{n}")
        report(env_steps=400, episode_return=4)
        with open(saves / "a", "w") as file:
            print("a4", file=file, flush=True)
            (shared / "midway").touch()
            time.sleep(600)
    (model / "held").write_text(json.dumps(held()))
    report(env_steps=250, episode_return=9)
    report(env_steps=400, episode_return=10)
    """
    run = scripts.start(code, checkpoint={"keep": 1})
    for n in (1, 2, 3):
        committed(run, n)
        scripts.allow(f"after{n}")
    wait_for(lambda: (scripts.shared / "midway").exists() and len(run.metrics()) == 4)
    run.interrupt("primary")
    assert run.wait().state == "succeeded"
    assert json.loads(scripts.model(run)["held"]) == {"a": "a3", "b": "b3", "big": "unchanged"}
    assert [n["env_steps"] for n in run.metrics()] == [100, 200, 250, 400]
    wait_for(lambda: "a2" not in scripts.stored(run))
    assert [text for text in scripts.stored(run) if text[0] != "{"] == ["a3", "b3", "unchanged"]


def test_what_it_saves_on_sigterm_is_committed_and_exit_0_then_is_no_success(scripts):
    code = """
    if epoch > 1:
        sys.exit(0 if held() == {"a": "last", "b": "last"} else 1)
    def save(*_):
        for name in "ab":
            (saves / name).write_text("last")
            time.sleep(0.1)
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    (shared / "ready").touch()
    time.sleep(600)
    """
    run = scripts.start(code, command="python train.py && echo done")
    wait_for((scripts.shared / "ready").exists)
    run.stop()
    status = run.wait()
    assert (status.state, status.model) == ("stopped", None)
    run.resume()
    assert run.wait().state == "succeeded"
    assert scripts.model(run)["a"] == "last"
    assert "model/ holds the checkpoint's files" in story(run)


def test_a_save_that_fails_after_sigterm_is_not_committed_while_a_sibling_lingers(scripts):
    code = """
    if not os.fork():
        if not os.fork():
            signal.signal(signal.SIGTERM, lambda *_: sys.exit((saves / "a").write_text("half")))
            (shared / "ready").touch()
            time.sleep(600)
        os._exit(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(time.sleep(3)))
    time.sleep(600)
    """
    run = scripts.start(code)
    wait_for((scripts.shared / "ready").exists)
    run.stop()
    assert run.wait().checkpoints_committed == 0


def test_a_stop_rule_waits_for_a_save_that_is_under_way(scripts):
    code = """
    with open(saves / "a", "w") as file:
        report(env_steps=1, episode_return=50)
        time.sleep(1.5)
        file.write("whole")
    (saves / "b").write_text("whole")
    time.sleep(600)
    """
    run = scripts.start(code, stop={"episode_return": 50})
    assert run.wait().reason == "stop.episode_return was reached (50.0 of 50)"
    files = scripts.model(run)
    assert (files["a"], files["b"]) == ("whole", "whole")


def test_a_quick_saver_is_stopped_at_a_save_that_meets_the_rule(scripts):
    code = """
    for step in range(1, 9999):
        report(env_steps=step, episode_return=step)
        time.sleep(0.1)
        if step % 8 == 1:
            (saves / "progress.json").write_text(str(step))
            (saves / "a").write_text(str(step))
        time.sleep(0.1)
    """
    run = scripts.start(code, stop={"episode_return": 10}, checkpoint=USUAL)
    status, files = run.wait(), scripts.model(run)
    assert float(files["a"]) == float(files["progress.json"]) == status.model.episode_return > 10
    assert status.reason == f"stop.episode_return was reached ({files['a']}.0 of 10)"


@pytest.mark.parametrize(("choice", "expected"), [("best", 500), ("latest", 9)])
def test_the_chosen_save_is_published_with_its_links_and_empty_folders(scripts, choice, expected):
    code = """
    for step, score in enumerate([1, 2, 3, 500, 9], 1):
        report(env_steps=step, episode_return=score)
        time.sleep(0.3)
        (saves / "tmp/empty").mkdir(parents=True)
        (saves / "tmp/w").write_text(str(score))
        (saves / "link").symlink_to((saves / "tmp").rename(saves / f"step {step}00"))
        (saves / "link").replace(saves / "LATEST")
        time.sleep(2.5 if score == 500 else 0.3)
    """
    run = scripts.start(code, checkpoint=USUAL, export={"checkpoint": choice})
    assert run.wait().model.episode_return == expected
    latest = run.fetch(scripts.shared / "out") / "model/LATEST"
    assert ((latest / "w").read_text(), (latest / "empty").is_dir()) == (str(expected), True)


def test_a_save_that_is_rewritten_faster_than_it_can_be_copied_is_committed(scripts):
    code = """
    while epoch == 1:
        block = os.urandom(1) * 2**25
        for name in "ab":
            (saves / name).write_bytes(block)
        time.sleep(0.02)
    a, b = ((saves / name).read_bytes() for name in "ab")
    (model / "same").write_text(str(a == b and len(a) == 2**25))
    """
    run = scripts.start(code, checkpoint=USUAL)
    run.interrupt("primary", after_checkpoints=1)
    run.wait()
    assert scripts.model(run)["same"] == "True"


@pytest.mark.parametrize("dying", ["pass", "(saves / 'b').write_text('3' * 99)"])
def test_the_last_whole_save_stands_when_a_child_dies_in_the_next(scripts, dying):
    code = f"""
    for step in "12":
        for name in "ab":
            (saves / name).write_text(step * 9000)
        time.sleep(1)
    if not os.fork():
        (saves / "a").write_text("3" * 9000)
        {dying}
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()
    report(env_steps=1)
    time.sleep(3)
    """
    run = scripts.start(code)
    assert "its last save was not kept: b " in run.wait().warnings["head.blocked"]
    assert {scripts.model(run)[name][0] for name in "ab"} == {"2"}


def test_an_announced_save_needs_no_guess_and_no_other_counts(scripts):
    code = """
    (saves / "a").write_text("whole")
    open(os.environ["SPOTRL_SAVED"], "w").close()
    wait_for("on")
    (saves / "a").write_text("never")
    """
    run = scripts.start(code, checkpoint={"quiet": "1h"})
    committed(run, 1)
    scripts.allow("on")
    run.wait()
    assert scripts.model(run)["a"] == "whole"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("while True: report(env_steps=9, episode_return=float('nan'))", "has diverged"),
        ("for n in range(10_001): (saves / f'f{n}').touch()", "has over 10,000 files"),
        ("(saves / 'model.zip').write_bytes(b'PK\\3\\4')", "no save was whole: model.zip"),
    ],
)
def test_a_run_with_nothing_sound_to_publish_fails(scripts, code, reason):
    status = scripts.start(code).wait()
    assert (status.state, status.model, reason in status.reason) == ("failed", None, True)


def test_a_secondary_whose_command_has_finished_is_given_back(scripts):
    run = scripts.start("wait_for('end')", secondary={"command": "true", "min_count": 1})
    run.wait(lambda status: status.finished and len(status.jobs) == 1)
    scripts.allow("end")
    assert (run.wait().state, run.status().serial) == ("succeeded", 2)


def test_a_save_that_it_cannot_load_gives_way_to_the_one_before_and_a_crash_saves_nothing(scripts):
    code = """
    if epoch == 1:
        for name in ("good", "bad"):
            (saves / "a").write_text(name)
            wait_for(name)
        (saves / "a").write_text("half")
        raise ValueError("first \x1b[31mbug")
    assert held() == {"a": "good"}, held()
    """
    run = scripts.start(code)
    for count, name in enumerate(("good", "bad"), 1):
        committed(run, count)
        scripts.allow(name)
    status = run.wait()
    assert status.reason == "primary: the command exited with 1: ValueError: first bug"
    assert (status.checkpoints_committed, 'train.py", line' in status.traceback) == (2, True)
    run.resume()
    assert run.wait().state == "succeeded"
    assert "{'a': 'bad'}; it was given 000001-00000001 instead" in story(run)


def test_a_command_that_fails_from_any_save_leaves_the_progress_as_it_was(scripts):
    code = """
    assert epoch == 1
    for step in (1, 2):
        report(env_steps=step)
        (saves / "a").write_text(str(step))
        wait_for(f"after{step}")
    """
    run = scripts.start(code)
    for step in (1, 2):
        committed(run, step)
        scripts.allow(f"after{step}")
    run.wait()
    run.resume()
    status = run.wait()
    assert (status.state, status.progress.env_steps, status.warnings) == ("failed", 2, {})


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"command": "sh -c 'kill -9 $$' | cat"}, "killed, most likely for running out of memory"),
        ({"command": ["no-such-program"]}, "cannot run no-such-program"),
        ({"command": "sleep 600", "secondary": {"command": "pyhton"}}, "pyhton: command not found"),
    ],
)
def test_a_failure_is_named(client, spec, reason):
    status = client.submit(spec).wait()
    assert status.state == "failed"
    assert reason in status.reason


def test_threads_sleep_instead_of_spinning_since_other_runs_may_share_the_cores(scripts):
    run = scripts.start("(model / 'run.log').write_text(os.environ['OMP_WAIT_POLICY'])")
    run.wait()
    assert scripts.model(run)["run.log"] == "passive"


def test_a_search_scores_its_trials_at_the_same_steps_and_exports_the_winner(scripts):
    code = """
    x, _ = float(sys.argv[2]), os.environ["SPOTRL_SEED"]
    assert os.environ["OMP_WAIT_POLICY"] == "passive"
    (model / "x").write_text(str(x))
    for step in range(1, 21):
        report(env_steps=step, episode_return=x * step)
    """
    space = {"hyperparameters.x": {"grid_search": [1, 3]}}
    search = {"space": space, "early_stopping": False, "finalists": 0}
    found = scripts.start(code, search=search, stop={"env_steps": 10})
    status = found.wait()
    assert [trial.score for trial in status.search.trials] == [9, 27]
    assert scripts.model(found)["x"] == "3.0"
    assert story(found).count("no save has come") == 1
    assert list(status.warnings) == ["head.unsaved"]


def test_secondaries_run_their_own_command_again_for_each_head(scripts):
    code = """
    name = f"{os.environ['SPOTRL_NODE']} {os.environ['SPOTRL_HEAD_ADDRESS']} {epoch}"
    if "secondary" in name:
        if not (shared / "failed once").exists():
            sys.exit((shared / "failed once").touch() or 1)
        (shared / name).touch()
        time.sleep(600)
    wait_for("secondary.0.0 127.0.0.1 2")
    """
    run = scripts.start(code, secondary={"command": ["python", "train.py"]})
    wait_for((scripts.shared / "secondary.0.0 127.0.0.1 1").exists)
    run.interrupt("primary")
    assert run.wait().state == "succeeded"
    assert "the command had saved nothing, so it starts from zero" in story(run)


def test_a_secret_comes_from_this_shell_and_is_in_no_file(scripts, monkeypatch):
    code = """
    key = os.environ["WANDB_API_KEY"]
    os.write(1, b"key " + key[:9].encode())
    os.write(1, key[9:].encode() + b" of %d\\n" % len(key))
    open(os.environ["SPOTRL_METRICS_FILE"], "a").write(key + "\\n")
    report(env_steps=1, **{key: 1})
    if epoch == 1:
        raise ValueError(f"bad key {key}")
    """
    secret = {"secrets": {"WANDB_API_KEY": "any/name"}}
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    with pytest.raises(spotrl.RefusedError, match="export WANDB_API_KEY first"):
        scripts.start(code, **secret)
    monkeypatch.setenv("WANDB_API_KEY", key := "c0ffee" * 6)  # The cloud is up already.
    run = scripts.start(code, **secret)
    assert "ValueError: bad key ***" in run.wait().reason
    assert ("primary", "key *** of 36") in run.logs()
    run.resume()
    assert run.wait().state == "succeeded"
    run.fetch(scripts.shared / "out")
    files = [*scripts.client._target.home.root.rglob("*"), *scripts.shared.rglob("*")]
    assert not any(key[:12].encode() in path.read_bytes() for path in files if path.is_file())
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(spotrl.RefusedError, match="export WANDB_API_KEY first"):
        run.resume()
    with pytest.raises(spotrl.SpotrlError, match=f"a job could read runs/{run.name}/status.json"):
        live._probe_isolation(scripts.client, run.name)  # Nothing isolates the local cloud's jobs.
