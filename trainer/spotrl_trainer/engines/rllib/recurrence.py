"""One time step of torch's recurrent layers, in operators that every format has."""

from typing import Any

import torch
from torch import nn


class OneStep(nn.Module):
    def __init__(self, layers: nn.LSTM | nn.GRU) -> None:
        super().__init__()
        self.layers = layers
        self.num_layers, self.hidden_size = layers.num_layers, layers.hidden_size

    def forward(self, sequence: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        time_axis, is_lstm = int(self.layers.batch_first), isinstance(self.layers, nn.LSTM)
        hiddens, cells = (list(each) for each in state) if is_lstm else (list(state), [])
        value = sequence.squeeze(time_axis)
        for n, weights in enumerate(self.layers.all_weights):
            new = nn.functional.linear(value, *weights[0::2])
            old = nn.functional.linear(hiddens[n], *weights[1::2])
            if is_lstm:
                enter, keep, candidate, leave = (new + old).chunk(4, dim=1)
                cells[n] = keep.sigmoid() * cells[n] + enter.sigmoid() * candidate.tanh()
                value = leave.sigmoid() * cells[n].tanh()
            else:
                reset, keep, _ = (new + old).sigmoid().chunk(3, dim=1)
                candidate = (new.chunk(3, dim=1)[2] + reset * old.chunk(3, dim=1)[2]).tanh()
                value = (1 - keep) * candidate + keep * hiddens[n]
            hiddens[n] = value
        stacked = torch.stack(hiddens)
        return value.unsqueeze(time_axis), (stacked, torch.stack(cells)) if is_lstm else stacked


def unroll(network: nn.Module) -> None:
    for name, child in network.named_children():
        if isinstance(child, nn.LSTM | nn.GRU) and not (child.bidirectional or child.proj_size):
            setattr(network, name, OneStep(child))
        else:
            unroll(child)
