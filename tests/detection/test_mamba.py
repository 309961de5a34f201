import numpy as np
import pytest
import torch

from opvm.detection.models.mamba import DynamicScan, FourWayScan, StateSpace


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("steered", [False, True])
def test_a_state_space_looks_only_back_and_obeys_its_controller(steered):
    x, controller = (torch.randn(1, 9, 2, 16, requires_grad=True) for _ in range(2))
    StateSpace(16, 16, 2)(x, controller if steered else None)[0, 5, 1].sum().backward()
    for given in (x, controller) if steered else (x,):
        assert given.grad[0].any(-1).T.tolist() == [[False] * 9, [True] * 6 + [False] * 3]


class Running(torch.nn.Module):
    """In place of the state space: a running sum, weighted by the way's number."""

    def forward(self, x, controller):
        return x.cumsum(1) * 10.0 ** torch.arange(x.shape[2])[:, None]


def test_the_four_ways_are_rows_and_columns_in_both_directions():
    block, x = FourWayScan(1, 1), torch.zeros(1, 2, 3, 1)
    block.state_space, x[0, 0, 1] = Running(), 1
    # The digits say which of rows, rows back, columns and columns back reach each cell from (0, 1).
    assert block.scanned(x, None)[0, ..., 0].tolist() == [[1010, 1111, 101], [1001, 101, 101]]


def test_the_dynamic_scan_reads_at_its_offsets_with_zeros_outside():
    block, x = DynamicScan(1), torch.arange(6.0).reshape(1, 2, 3, 1)
    block.state_space = Running()
    block.offsets[-1].bias.data[:] = torch.tensor([0.5, 1])
    assert block.scanned(x, x).flatten().tolist() == pytest.approx(np.cumsum([3.5, 4.5, 2.5, 0, 0, 0]), abs=1e-5)
