import numpy as np
import pytest
import torch
from torch.nn import functional

from opvm.detection.models.mamba import DynamicScan, FourWayScan, StateSpace
from opvm.detection.models.scan import looped_scan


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


@pytest.mark.parametrize("length", [pytest.param(2, id="shorter than the kernel"), 9])
def test_a_state_space_uses_its_stored_weights_as_the_paper_does(length):
    block, x = StateSpace(16, 8, 2).to(memory_format=torch.channels_last), torch.randn(3, length, 2, 8)
    rows = functional.pad(x.flatten(2).mT, (3, 0))[:, :, None]
    u = functional.silu(block.conv(rows))[:, :, 0].mT.reshape(x.shape)
    low_rank, write, read = (u[..., None] * block.select).sum(-2).split([1, 16, 16], -1)
    step = functional.softplus(low_rank * block.step_weight[:, 0] + block.step_bias)
    torch.testing.assert_close(block(x), looped_scan(u, step, -block.log_rate.exp(), write, read) + block.skip * u)


def test_an_exported_block_has_one_node_for_the_scan():
    block, given = FourWayScan(8, 8), tuple(torch.randn(3, 2, 3, 4, 8))
    program = torch.export.export(block, given)
    assert [node.target for node in program.graph.nodes].count(torch.ops.opvm.selective_scan.default) == 1
    torch.testing.assert_close(program.module()(*given), block(*given))
