"""No trial starts twice or is left billing, the budget holds, and no decision is taken back."""

from collections.abc import Iterator

from simulator.promises.check import RETRY_S, SOON_S, Check, Facts, Lapse, order_taken, require
from spotrl_contract.protocol.record import Event, Record
from spotrl_contract.protocol.search import SearchState, Trial


class Searches(Check):
    def __init__(self, world: Facts) -> None:
        super().__init__(world)
        self._ids: dict[tuple[str, str], str] = {}  # By search and run.
        self._trained: dict[str, dict[str, float]] = {}  # By search and run: the share.

    def is_about(self, record: Record) -> bool:
        return bool(record.search or record.trial)

    def record_changed(self, before: Record, record: Record, events: list[Event]) -> None:
        if before.search and record.search:
            self._check_decisions(before.search, record.search)
            self._check_search(record)
        elif search := self._search_of(record):
            self._check_trial(before, record, search)

    def _search_of(self, run: Record) -> Record | None:
        search = self.world.records.get(run.group or "")
        return search if search and run.trial and search.id == run.trial.search else None

    def _check_decisions(self, before: SearchState, search_state: SearchState) -> None:
        now = {trial.label: trial for trial in search_state.trials}
        for was in (trial for trial in before.trials if trial.order):
            require(trial := now.get(was.label), f"15: {was.label} is forgotten")
            assert trial
            require(trial.draws == was.draws, f"15: {was.label} has other values")
            require(trial.scores.items() >= was.scores.items(), f"15: {was.label}'s score changed")
            kept = was.failure in (None, trial.failure) or not before.has_scores
            require(kept, f"15: {was.label}'s failure changed")
            if trial.goal > was.goal:
                self._check_promotion(trial, was.goal, before.first, search_state)

    def _check_promotion(
        self, trial: Trial, rung: int, first: int, search_state: SearchState
    ) -> None:
        require(trial.number >= first, f"15: {trial.label} was stopped early, and goes on")
        for rival in search_state.firsts:
            if rival.number >= first and rival.goal == rung and not rival.failure:
                require(rung in rival.scores, f"15: {rival.label} was not waited for")
                passed_over = rival.scores[rung] > trial.scores[rung]
                require(not passed_over, f"15: {rival.label} was passed over")

    def _check_search(self, search: Record) -> None:
        assert search.search
        require(len(search.events) < 160, "5: the record grows without bound")
        most = max(self.world.most_runs - 1, 1)
        require(len(search.search.going) <= most, "15: a search leaves other runs no place")
        if search.ended:
            for trial in search.search.trials:
                run = self.world.records.get(trial.run(search.name))
                trains = run and self._search_of(run) and not (run.ended or "export" in run.answers)
                require(not trains, f"15: the search has ended, and {trial.label} has not")
        require(search.model or search.state != "succeeded", "7: no model")

    def _check_trial(self, before: Record, run: Record, search: Record) -> None:
        assert run.trial
        assert search.search
        assert search.spec.search
        first_id = self._ids.setdefault((search.id, run.name), run.id)
        require(first_id == run.id, f"15: {run.name} was made twice")
        trained = self._trained.setdefault(search.id, {})
        share = min(run.progress.share_of(run.trial.whole), 1)
        trained[run.name] = max(trained.get(run.name, 0), share)
        budget = search.spec.search.budget or 1e9
        require(sum(trained.values()) <= budget + 1e-6, "15: the budget is exceeded")
        trial = next(trial for trial in search.search.trials if trial.run(search.name) == run.name)
        if run.generation > before.generation and order_taken(before, run) and not run.export:
            require(run.trial.goal > trial.reached, f"15: {run.name} trains to a rung again")
        if run.export and not before.export and "export" not in run.answers:
            due = any(trial.is_due for trial in search.search.trials)
            require(not due, f"15: {run.name} is exported, though the search goes on")

    def lapses(self, record: Record) -> Iterator[Lapse]:
        if record.trial and record.jobs and "export" not in record.answers:
            search = self._search_of(record)
            going = search.search.going if search and search.search else []
            orders = [trial.wish for trial in going if trial.run(record.group or "") == record.name]
            is_over = orders in ([], ["stop"]) or (search and search.training_ending)
            if is_over and any(job.wanted for job in record.jobs.values()):
                yield f"15: {record.name} is left billing", self.prompt_s
        if record.search and not record.ended:
            yield from self._of_search(record, record.search)

    def _of_search(self, search: Record, search_state: SearchState) -> Iterator[Lapse]:
        records, hours = self.world.records, search.spec.limits.instance_hours
        if not search_state.going:
            yield f"15: nothing trains after revision {search.revision}", SOON_S
        for trial in search_state.going:
            run = records.get(trial.run(search.name))
            if run is None or run.ended:
                yield f"15: {trial.label} idles after order {trial.order}", SOON_S
        used_s = sum(self.world.instance_s(records[n]) for n in search.trial_runs if n in records)
        is_training = any(trial.wish == "train" for trial in search_state.going)
        if hours and is_training and used_s > hours * 3600 + 300:
            yield "3: it trains on past limits.instance_hours", RETRY_S

    def finished(self, record: Record) -> None:
        if record.search and record.state == "succeeded":
            winner = self.world.records[record.search.exported or ""]
            exported_again = "export" in winner.answers
            require(exported_again or winner.model == record.model, "7: not the winner's model")
            said = f"{record.name}: succeeded: {record.reason}"
            require(any(said in text for text in self.world.notifications), "13: nobody was told")
