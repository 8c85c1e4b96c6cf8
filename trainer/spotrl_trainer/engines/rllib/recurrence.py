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
        hiddens, cells = map(list, state) if is_lstm else (list(state), [])
        value = sequence.squeeze(time_axis)
        for n, weights in enumerate(self.layers.all_weights):
            from_input = nn.functional.linear(value, *weights[0::2])
            from_hidden = nn.functional.linear(hiddens[n], *weights[1::2])
            if is_lstm:
                gates = from_input + from_hidden
                input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
                kept = forget_gate.sigmoid() * cells[n]
                cells[n] = kept + input_gate.sigmoid() * candidate.tanh()
                value = output_gate.sigmoid() * cells[n].tanh()
            else:
                reset, update, _ = (from_input + from_hidden).sigmoid().chunk(3, dim=1)
                candidate = from_input.chunk(3, dim=1)[2] + reset * from_hidden.chunk(3, dim=1)[2]
                value = (1 - update) * candidate.tanh() + update * hiddens[n]
            hiddens[n] = value
        stacked = torch.stack(hiddens)
        return value.unsqueeze(time_axis), (stacked, torch.stack(cells)) if is_lstm else stacked


def unroll(network: nn.Module) -> None:
    for name, child in network.named_children():
        if isinstance(child, nn.LSTM | nn.GRU) and not (child.bidirectional or child.proj_size):
            setattr(network, name, OneStep(child))
        else:
            unroll(child)
