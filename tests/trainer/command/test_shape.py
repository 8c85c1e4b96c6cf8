"""When a sequence of writes is a whole save. In a story, `|` is each moment at which it is."""

import pytest

from spotrl_trainer.command.journal import Change
from spotrl_trainer.command.shape import Shape, Verdict

WHOLE = (Verdict.COMPLETE, Verdict.ANNOUNCED)


def told(story, shape=None):
    """`-a` removes, `a>b` renames, `1:a` is another host's, `!` announces, and `~` waits."""
    shape, now, words = shape or Shape(), 1000, []
    for word in story.replace("|", "").split():
        now += 60 if word == "~" else 1
        rank, name = (int(word[0]), word[2:]) if ":" in word else (0, word)
        if name == "!":
            shape.note_announcement(rank)
        elif ">" in name:
            shape.note(Change("", "renamed", name.split(">")[0], 0, now, rank))
            shape.note(Change("", "written", name.split(">")[1], 9, now, rank))
        elif name != "~":
            kind = "removed" if name[0] == "-" else "made" if name[-1] == "/" else "written"
            shape.note(Change("", kind, name.lstrip("-"), 9, now, rank))
        is_whole = name != "~" and shape.verdict in WHOLE and shape.resting_until < now + 3
        words.append(word + "|" * is_whole)
    return " ".join(words)


@pytest.mark.parametrize(
    "story",
    [
        "a a| a|",
        "a b a b| a b|",
        "a ~ b a ~ b| a ~ b|",
        "a b c a c b| b a c|",
        "t t>a t t>a| t t>a|",
        "m100 b100 m200 b200| m300 b300| -m100| -b100|",
        "s1/a s1/b s2/a s2/b| s3/a s3/b|",
        "s10/0 s10/1 s10/2 s20/0 s20/1 s20/2| s30/0 s30/1 s30/2|",
        "rank0/a rank0/b rank1/a rank1/b rank0/a rank0/b rank1/a rank1/b|",
        "epoch0-step100 last epoch1-step200 last| epoch2-step300 last|",
        "config ~ a a a a|",
        "a best a| a| best| a|",
        "a b a b| a a b| a b|",
        "a b a b| ~ -a -b a b|",
        "a b ~ a b| ~ x a b ~ x a b|",
        "a b ~ a b| x ~ a b x|",
        "s10/ s10/a s20/ s20/a| s30/ s30/a|",
        "a 1:a a 1:a| 1:a a|",
        "a !| a b !| a b c !|",
    ],
)
def test_it_learns_which_files_come_together(story):
    assert told(story) == story


def test_hosts_that_announce_must_all_do_so():
    story = "a ! 1:a 1:!| a ! 1:a 1:!|"
    assert told(story, Shape(ranks=2)) == story


def test_a_later_start_knows_what_an_earlier_one_learnt():
    told("s100/a s100/b", earlier := Shape())
    (later := Shape()).recall(earlier.rounds, {})
    assert told("s200/a s200/b", later) == "s200/a s200/b|"


def test_a_file_that_was_open_at_the_signal_spoils_its_save():
    told("a a", shape := Shape())
    shape.note(Change("", "writing", "a", 0, 1000))
    shape.note_signal(is_under_way=True)
    assert told("a a", shape) == "a a|"


@pytest.mark.parametrize(
    ("sizes", "is_suspect"),
    [([9000, 9000, 4000], True), ([9000, 0], True), ([22, 20], False), ([900, 800, 700], False)],
)
def test_a_file_that_has_shrunk_is_suspect(sizes, is_suspect):
    shape = Shape()
    for n, size in enumerate(sizes, 1):
        shape.note(Change("", "written", "a", size, 10 * n))
    assert bool(shape.shrunk({(0, "a"): sizes[-1]})) == is_suspect


def test_a_file_that_stays_open_through_saves_holds_none_up():
    shape = Shape()
    shape.note(Change("", "writing", "diary", 0, 1))
    assert shape.blocking == {(0, "diary")}
    assert (told("a a a", shape), shape.blocking) == ("a a| a|", set())


def test_a_save_is_dated_by_the_largest_file_that_training_wrote():
    shape = Shape()
    for at, (name, size) in enumerate(
        [("data", 10**6), ("weights", 900), ("status", 9), ("status", 9)]
    ):
        shape.note(Change("", "written", name, size, 10 * at or 1))
    assert shape.anchor([(0, "data"), (0, "weights"), (0, "status")], 5).began_at == 10
