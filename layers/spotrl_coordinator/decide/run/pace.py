"""A run with a deadline: how much work is left, and so which market each slot should be in.

The slack is the time that the run can still stand idle. Waiting for spot uses it up, and so does
each restart after spot is lost. The run therefore waits only until the slack is down to what later
restarts are likely to need. It then goes on demand, with a free spot job waiting beside it.
"""

from datetime import timedelta

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Progress
from spotrl_contract.protocol.record import Job, Pace
from spotrl_contract.spec.parse import durations
from spotrl_coordinator.decide.draft import Draft

# Of the work left, kept as slack for restarts. Without overlap, returning to spot costs one too.
_KEPT_SHARE, _KEPT_SHARE_WITHOUT_OVERLAP = 0.1, 0.2
_JITTER_S = 180  # Progress is a heartbeat old, and a handover takes a moment.
_SPARE_CHANGES = 8  # So much slack beyond what is kept, and an on-demand machine is given back.
_WORTH_CHANGES = 4  # With less work left than this, a return to spot would not pay.
_ENOUGH_MEASURED = timedelta(minutes=20)  # The first minutes are slow: secondaries are starting.


def watch(draft: Draft) -> None:
    record, deadline = draft.record, draft.record.spec.deadline
    if deadline is None or record.training_ending:
        return
    pace = record.pace = record.pace or Pace(due_at=record.state_since + deadline.within)
    head, latest = record.live_head, record.checkpoint("latest")
    training = head is not None and head.ready
    if training:
        _measure(draft, pace, half_life=deadline.within / 8)
    progress = record.progress if training else latest.progress if latest else Progress()
    done, stop = progress.share_of(record.spec.stop), record.spec.stop
    enough_s = min(_ENOUGH_MEASURED, deadline.within / 10).total_seconds()
    if pace.measured_s >= enough_s and pace.measured_share > 0:
        whole_s = pace.measured_s / pace.measured_share
    else:
        whole_s = stop.time.total_seconds() if stop and stop.time else 0
    pace.left_s = round(max(1 - done, 0) * whole_s) if whole_s else None
    late_s = (draft.now - pace.due_at).total_seconds() + (pace.left_s or 0)
    if late_s > 0:
        late = durations.show(timedelta(minutes=late_s // 60 + 1))
        draft.warnings["deadline"] = f"at this speed, training ends {late} after its deadline"


def _measure(draft: Draft, pace: Pace, half_life: timedelta) -> None:
    """By the clock, from heartbeat to heartbeat, so that evaluation and saving count too."""
    record, boot = draft.record, draft.head_boot()
    if boot is None or boot.heartbeat is None or boot.heartbeat.progress is None:
        return
    at, share = boot.written_at[keys.HEARTBEAT], boot.heartbeat.progress.share_of(record.spec.stop)
    if pace.mark and pace.mark_epoch == record.epoch:
        passed = at - pace.mark[0]
        if passed <= timedelta():
            return
        weight = 0.5 ** (passed / half_life)
        pace.measured_s = pace.measured_s * weight + passed.total_seconds()
        pace.measured_share = pace.measured_share * weight + share - pace.mark[1]
    pace.mark, pace.mark_epoch = (at, share), record.epoch


def markets(draft: Draft, slot: str, spot: Job | None, on_demand: Job | None) -> tuple[bool, bool]:
    """Whether the slot should have a spot job, and whether an on-demand one."""
    record, pace, deadline = draft.record, draft.record.pace, draft.record.spec.deadline
    assert pace
    assert deadline
    on_spot = spot is not None and spot.role == "current" and spot.phase == "running"
    if pace.left_s is None:  # Only training can tell how much work there is.
        waited = draft.now - (record.slots[slot].empty_since or draft.now)
        impatient = waited >= record.spec.group_of(slot).capacity_wait
        no_time = pace.due_at - draft.now <= deadline.reserve
        return True, not on_spot and (on_demand is not None or impatient or no_time)
    slack_s = (pace.due_at - draft.now - deadline.reserve).total_seconds() - pace.left_s
    if on_spot:
        return slack_s >= 0, slack_s < 0
    share = _KEPT_SHARE if deadline.overlap else _KEPT_SHARE_WITHOUT_OVERLAP
    kept_s = share * pace.left_s + pace.change_s
    if slack_s > kept_s + (_SPARE_CHANGES * pace.change_s if on_demand else 0):
        return True, False
    affordable = slack_s >= _JITTER_S + (0 if deadline.overlap else pace.change_s)
    started = spot is not None and spot.phase == "running"
    return affordable and (started or pace.left_s > _WORTH_CHANGES * pace.change_s), True
