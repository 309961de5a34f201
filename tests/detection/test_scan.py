import numpy as np
import pytest
import torch

from opvm.detection.models.mamba import DynamicScan, FourWayScan, StateSpace
from opvm.detection.models.scan import looped_scan, selective_scan


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def float64_scan(u, step, rate, write, read):
    """The recurrence as the paper writes it, for one way at a time."""
    y = torch.zeros_like(u)
    for b, k in np.ndindex(u.shape[0], u.shape[2]):
        h = torch.zeros_like(rate[k])
        for t in range(u.shape[1]):
            h = (step[b, t, k] * rate[k]).exp() * h + torch.outer(write[b, t, k], step[b, t, k] * u[b, t, k])
            y[b, t, k] = read[b, t, k] @ h
    return y


@pytest.mark.parametrize("scan", [selective_scan, looped_scan])
@pytest.mark.parametrize(
    ("length", "channels", "largest_step"),
    [
        pytest.param(1, 3, 0.1, id="one step"),
        pytest.param(400, 8, 0.002, id="a long memory"),
        pytest.param(30, 37, 0.5, id="channels that fill no whole vector"),
        pytest.param(12, 16, 30, id="a decay that underflows"),
    ],
)
def test_the_scan_matches_a_float64_loop(scan, length, channels, largest_step):
    shape = 2, length, 2
    inputs = [
        torch.randn(*shape, channels),
        largest_step * torch.rand(*shape, channels),
        -16 * torch.rand(2, 16, channels),
    ]
    inputs += [torch.randn(*shape, 16), torch.randn(*shape, 16)]
    outer, results = torch.randn(*shape, channels), []
    for function, kind in ((scan, torch.float32), (float64_scan, torch.float64)):
        given = [tensor.to(kind, copy=True).requires_grad_() for tensor in inputs]
        y = function(*given)
        results.append([y.detach(), *torch.autograd.grad(y, given, outer.to(kind))])
    for found, true in zip(*results, strict=True):
        assert (found - true).abs().max() <= 2e-5 * true.abs().max()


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


def test_the_scan_does_not_depend_on_the_threads(monkeypatch):
    inputs = [torch.rand(2, 5, 4, 8), torch.rand(2, 5, 4, 8), -torch.rand(4, 16, 8), *torch.rand(2, 2, 5, 4, 16)]
    inputs, results = [tensor.clone().requires_grad_() for tensor in inputs], []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        y = selective_scan(*inputs)
        results.append([y, *torch.autograd.grad(y.sum(), inputs)])
    assert all(map(torch.equal, *results))
