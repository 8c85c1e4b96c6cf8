"""An opponent for Connect Four."""

import random

import numpy as np


def greedy(observation):
    """It wins at once if it can, blocks a win if it must, and otherwise plays at random."""
    board, columns = observation["observation"], np.flatnonzero(observation["action_mask"])
    free_row = 5 - board.sum((0, 2))
    for side in (0, 1):  # Its own pieces, and then the other's.
        for column in columns:
            if completes_four(board[:, :, side], free_row[column], column):
                return column
    return random.choice(columns)


def completes_four(pieces, row, column):
    def run(down, right):
        length, at = 0, (row + down, column + right)
        while 0 <= at[0] < 6 and 0 <= at[1] < 7 and pieces[at]:
            length, at = length + 1, (at[0] + down, at[1] + right)
        return length

    return any(run(*way) + run(-way[0], -way[1]) >= 3 for way in ((0, 1), (1, 0), (1, 1), (1, -1)))
