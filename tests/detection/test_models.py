import numpy as np
import pytest
import torch
from torch.nn import functional

from opvm import OpvmError
from opvm.detection import build_model, detection_loss, list_models
from opvm.detection.loss import Targets
from opvm.detection.models.catalogue import CATALOGUE, find_entry
from opvm.detection.models.mamba import DynamicScan, FourWayScan, StateSpace
from opvm.detection.models.scan import looped_scan, selective_scan
from opvm.detection.models.spectral import SpectralEnhancement, amplitude_and_phase

# The paper-sized rows differ from these only in width and depth.
VARIANTS = [
    name if entry.design.scale in "ns" else f"{name}-n" for name, entry in CATALOGUE.items() if name[-2:] != "-l"
]
BOXES = Targets(
    torch.tensor([0, 1]), torch.tensor([0, 1]), torch.tensor([[8.0, 6, 40, 50], [50, 9, 90, 30]]), torch.ones(2, 2) > 0
)
NO_BOXES = Targets(*(tensor[:0] for tensor in BOXES[:3]), BOXES.labelled)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_sizes_are_the_published_ones_or_the_documented_readings():
    exact = {"single-rgb": 3_157_184, "single-rgb-s": 11_166_544, "single-rgb-m": 25_902_624, "single-ir@l": 43_691_504}
    millions = {"dual-n": 4.28, "dap-n": 12.65, "dap-28m": 28.75, "rf-only": 4.34, "g4": 12.60, "g16": 12.82}
    millions |= {"m2ca-n": 8.20, "m2ca": 73.48, "m2ca-fd": 64.51, "m2ca-das": 63.68, "m2ca-c-m": 69.75}
    millions |= {"m2ca-c-amp": 70.74, "m2ca-c-phs": 69.74}
    sizes = {size.name: size for size in list_models([*exact, *millions])}
    assert {name: sizes[name].parameters for name in exact} == exact
    assert {name: round(sizes[name].parameters / 1e6, 2) for name in millions} == millions
    assert [round(sizes[name].gflops, 1) for name in ("single-rgb", "dual-n", "dap-n", "m2ca")] == [
        8.7,
        11.2,
        13.4,
        207.1,
    ]


def test_names_take_a_scale_and_unknown_ones_are_listed():
    assert find_entry("m2ca-c-m").design.scale == "l67"
    assert find_entry("m2ca-c@m").design.scale == "m"
    assert find_entry("dap-s").design.fusion == find_entry("dap-n").design.fusion
    with pytest.raises(OpvmError, match=r"no model 'dap-q'.*m2ca-n"):
        build_model("dap-q", 2)


@pytest.mark.parametrize("name", dict.fromkeys(VARIANTS))
def test_every_parameter_gets_a_finite_gradient_and_the_right_inputs_count(name):
    model = build_model(name, 2)
    rgb, ir = torch.rand(2, 3, 64, 96, requires_grad=True), torch.rand(2, 1, 64, 96, requires_grad=True)
    for pictures, targets in (((rgb, ir), BOXES), ((0 * rgb.detach(), 0 * ir.detach()), NO_BOXES)):
        model.zero_grad()
        detection_loss(model(*pictures), targets).sum().backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        assert all(gradient is not None for gradient in gradients)
        assert torch.nn.utils.get_total_norm(gradients).isfinite()
    counts = [picture.grad is not None and bool(picture.grad.any()) for picture in (rgb, ir)]
    assert counts == [name != "single-ir", name != "single-rgb"]


def test_the_paper_sized_model_survives_black_pictures():
    model = build_model("m2ca", 2)
    detection_loss(model(torch.zeros(2, 3, 64, 96), torch.zeros(2, 1, 64, 96)), BOXES).sum().backward()
    assert torch.nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()]).isfinite()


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


@pytest.mark.parametrize("size", [(6, 8), (5, 7), (1, 1)])
def test_the_spectrum_comes_apart_and_together_again(size):
    x = torch.randn(2, 6, *size)
    unfiltered = SpectralEnhancement(6, amplitude=False, phase=False)
    assert torch.allclose(unfiltered(x), x + x * x.abs(), atol=1e-4)
    phase = amplitude_and_phase(functional.softplus(x).neg())[1]
    assert torch.allclose(phase[..., 0, 0], torch.tensor(torch.pi))


def test_the_scan_does_not_depend_on_the_threads(monkeypatch):
    inputs = [torch.rand(2, 5, 4, 8), torch.rand(2, 5, 4, 8), -torch.rand(4, 16, 8), *torch.rand(2, 2, 5, 4, 16)]
    inputs, results = [tensor.clone().requires_grad_() for tensor in inputs], []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        y = selective_scan(*inputs)
        results.append([y, *torch.autograd.grad(y.sum(), inputs)])
    assert all(map(torch.equal, *results))
