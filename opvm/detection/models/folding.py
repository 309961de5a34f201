"""Batch normalisation folded into the convolution before it, for a model that no longer learns."""

import copy
from typing import Any, cast

from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from opvm.detection.models.detector import Detector
from opvm.detection.models.yolo import ConvBlock


def folded(model: Detector) -> Detector:
    """A copy in eval mode that gives the same output with fewer operations. Its tensors are no run's weights."""
    model = copy.deepcopy(model).eval()
    for block in model.modules():
        if isinstance(block, ConvBlock) and isinstance(block.bn, nn.BatchNorm2d):
            conv, norm = block.conv, cast(Any, block.bn)
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, None, *statistics)
            block.add_module("bn", nn.Identity())
    return model.requires_grad_(False)
