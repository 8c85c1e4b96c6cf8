"""PPO with an LSTM, trained by truncated backpropagation from the states that runners stored."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from spotrl_trainer.engines.arrays.algorithms.base import Batch
from spotrl_trainer.engines.arrays.algorithms.ppo import MASKED_LOGIT, PPO, shuffled_epochs
from spotrl_trainer.engines.arrays.buffers.rollout import Array, Rollout, flattened, preprocess_obs
from spotrl_trainer.engines.inference import Inference


class RecurrentPPO(PPO):
    """A state is [h, c] of the policy's LSTM, and then that of the critic's, if it has its own."""

    acting_networks = "encoder", "memory", "policy_head"

    def build_memory(self, features: int) -> int:
        size = self.settings.network.lstm_cell_size
        self.memory = _lstm(features, size)
        self.value_memory = None if self.value_encoder is None else _lstm(features, size)
        self.state_size = 2 * size * len(self._branches)
        return size

    @property
    def _branches(self) -> list[tuple[nn.Module, nn.LSTM]]:
        branches: list[tuple[nn.Module, nn.LSTM]] = [(self.encoder, self.memory)]
        if self.value_encoder is not None and self.value_memory is not None:
            branches.append((self.value_encoder, self.value_memory))
        return branches

    def extract_features(self, obs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The rows are sequences, one after another. They are padded only for the LSTM."""
        mask, features = batch["mask"], []  # [sequences, times], false in the padding.
        states = batch["states"][None].chunk(2 * len(self._branches), 2)
        for n, (encoder, lstm) in enumerate(self._branches):
            encoded = encoder(obs)
            padded = encoded.new_zeros(*mask.shape, encoded.shape[1]).index_put((mask,), encoded)
            initial = states[2 * n].contiguous(), states[2 * n + 1].contiguous()
            features.append(lstm(padded, initial)[0][mask])
        return features[0], features[-1]

    def minibatch_indices(self, batch: Batch) -> Sequence[Tensor]:
        """Of sequences: so many that a minibatch has `minibatch_size` steps on average."""
        sequences, steps = len(batch["lengths"]), len(batch["obs"])
        size = round((self.settings.minibatch_size or steps) * sequences / steps)
        return shuffled_epochs(sequences, self.settings.num_epochs, max(size, 1))

    def minibatch(self, batch: Batch, indices: Tensor) -> Batch:
        columns = dict(batch)
        states, lengths = columns.pop("states"), columns.pop("lengths")
        starts = lengths.cumsum(0) - lengths
        times = torch.arange(int(lengths[indices].max()), device=lengths.device)
        mask = times < lengths[indices, None]
        steps = super().minibatch(columns, (starts[indices, None] + times)[mask])
        return steps | {"states": states[indices], "mask": mask}

    def act(self, obs: Tensor, states: Tensor, steps: int | None) -> tuple[Batch, Tensor]:
        features, _, next_states = self._step(obs, states)
        dist_inputs = self.dist_inputs(obs, self.policy_head(features))
        if steps is None:
            actions = self.distribution(dist_inputs).mode()
            return {"actions": actions, "dist_inputs": dist_inputs}, next_states
        both = {"states": states, "next_states": next_states}
        return self.sample_actions(dist_inputs, steps) | both, next_states

    def infer(self, obs: Tensor, *states: Tensor) -> Inference:
        hidden, cell = _lstm_step(self.memory, self.encoder(obs), *states)
        dist_inputs = self.masked(obs, self.policy_head(hidden), MASKED_LOGIT)
        return Inference(dist_inputs=dist_inputs, states=[hidden, cell])

    def predict_values(self, rollout: Rollout) -> tuple[Array, Array]:
        def values(obs: Array, states: Array) -> Array:
            inputs = preprocess_obs(torch.from_numpy(obs))
            _, features, _ = self._step(inputs, torch.from_numpy(states))
            return np.asarray(self.value_head(features)[:, 0])

        assert rollout.states is not None
        assert rollout.next_states is not None
        of_steps = values(flattened(rollout.obs), flattened(rollout.states))
        of_finals = values(rollout.final_obs, rollout.next_states[rollout.last])
        return of_steps.reshape(rollout.rewards.shape), of_finals

    def postprocess(self, rollout: Rollout) -> dict[str, Array]:
        """With each sequence's length and first state. None goes past an episode's end."""
        assert rollout.states is not None
        kept, longest = rollout.not_skipped, self.settings.network.max_seq_len
        ends = np.flatnonzero(flattened(rollout.last)[kept]) + 1
        episodes = itertools.pairwise([0, *ends])
        starts = np.array([n for span in episodes for n in range(*span, longest)], np.int64)
        sequences = {
            "states": flattened(rollout.states)[kept][starts],
            "lengths": np.diff(starts, append=ends[-1:]),
        }
        return super().postprocess(rollout) | sequences

    def _step(self, obs: Tensor, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The policy's features, the critic's, and the next states."""
        parts, after = states.chunk(2 * len(self._branches), 1), list[Tensor]()
        for n, (encoder, lstm) in enumerate(self._branches):
            after += _lstm_step(lstm, encoder(obs), parts[2 * n], parts[2 * n + 1])
        return after[0], after[-2], torch.cat(after, 1)


def _lstm(inputs: int, size: int) -> nn.LSTM:
    lstm = nn.LSTM(inputs, size, batch_first=True)
    for name, parameter in lstm.named_parameters():
        (nn.init.zeros_ if "bias" in name else nn.init.orthogonal_)(parameter)
    return lstm


def _lstm_step(
    lstm: nn.LSTM, inputs: Tensor, hidden: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """In operators that every exported format has."""
    w_ih, w_hh, b_ih, b_hh = lstm.all_weights[0]
    gates = nn.functional.linear(inputs, w_ih, b_ih) + nn.functional.linear(hidden, w_hh, b_hh)
    input_gate, forget_gate, candidate, output_gate = gates.split(lstm.hidden_size, 1)
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell
