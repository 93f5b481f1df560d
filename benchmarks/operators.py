"""The four operators, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

import lsic_prvs_ops as ops
from benchmarks import baselines, shapes
from benchmarks.baselines import best_pytorch, lean_partial_conv, textbook_partial_conv
from benchmarks.batches import WORDS, brush_masks
from benchmarks.case import Case, Setup, forward_and_backward
from benchmarks.shapes import Layer


class _Operands:
    def __init__(self, setup: Setup, layer: Layer) -> None:
        fan_in = layer.in_channels * layer.kernel**2
        self.layer, self.image = layer, setup.random(layer.batch, layer.in_channels, layer.size, layer.size)
        self.weight = setup.random(
            layer.out_channels, layer.in_channels, layer.kernel, layer.kernel, scale=fan_in**-0.5
        )
        self.bias, self.ones = setup.random(layer.out_channels), torch.ones_like(self.weight)
        self.plane = brush_masks(layer.batch, layer.size).to(self.image)
        self.dense = self.plane.expand_as(self.image).contiguous()
        self.tensors = (self.image, self.weight, self.bias)

    def textbook(self, image: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        return textbook_partial_conv(
            image, self.dense, weight, bias, self.ones, self.layer.stride, self.layer.kernel // 2
        )

    def least_bytes(self) -> float:
        output = self.layer.batch * self.layer.out_channels * self.layer.out_size() ** 2
        return (3 * self.image.numel() + 2 * output + 3 * self.weight.numel()) * self.image.element_size()


def _convolution_case(setup: Setup, layer: Layer) -> Case:
    given, settings = _Operands(setup, layer), (layer.stride, layer.kernel // 2)

    def ours(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return ops.functional.partial_conv2d(image, given.plane, weight, bias, *settings)[0]

    def lean(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return lean_partial_conv(image, given.plane, weight, bias, layer.stride)[0]

    # On AVX2, torch's channels-last kernel for such a layer can crash or hang.
    only_nchw = setup.device.type == "cpu" and layer.kernel == 1 and layer.stride > 1 and layer.in_channels < 8
    contestants = {
        "ours": forward_and_backward(ours, given.tensors, True),
        "textbook": forward_and_backward(lambda *tensors: given.textbook(*tensors)[0], given.tensors, False),
        **best_pytorch(setup, lambda _: lean, given.tensors, only_nchw),
        "no mask": forward_and_backward(
            lambda x, w, b: F.conv2d(x, w, b, *settings), given.tensors, setup.device.type == "cuda"
        ),
    }
    return Case(str(layer), contestants, 3 * layer.operations(), given.least_bytes())


def convolution(setup: Setup) -> Iterator[Case]:
    return (_convolution_case(setup, layer) for layer in shapes.convolutions(setup))


def _drop_in_case(setup: Setup, layer: Layer) -> Case:
    given = _Operands(setup, layer)
    module = ops.PartialConv2d(*layer[1:5], layer.kernel // 2, multi_channel=True, return_mask=True)

    def ours(image: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        module._parameters.update(weight=weight, bias=bias)  # type: ignore[call-overload]
        return module(image, given.dense)[0]

    contestants = {
        "ours": forward_and_backward(ours, given.tensors, False),
        "textbook": forward_and_backward(lambda *tensors: given.textbook(*tensors)[0], given.tensors, False),
    }
    return Case(str(layer), contestants, 3 * layer.operations(), given.least_bytes())


def drop_in(setup: Setup) -> Iterator[Case]:
    """The module as a host net calls it: NCHW, with dense masks in and out."""
    return (_drop_in_case(setup, layer) for layer in shapes.convolutions(setup))


def _deconvolution_case(setup: Setup, layer: Layer) -> Case:
    given = _Operands(setup, layer)
    up_weight = setup.random(layer.out_channels, layer.out_channels, 4, 4, scale=layer.out_channels**-0.5)
    tensors = (given.image, given.weight, up_weight)

    def enlarge(features: Tensor, mask: Tensor, up: Tensor) -> Tensor:
        F.interpolate(mask, scale_factor=2)
        return F.conv_transpose2d(features, up, stride=2, padding=1)

    def lean(image: Tensor, weight: Tensor, up: Tensor) -> Tensor:
        return enlarge(*lean_partial_conv(image, given.plane, weight, None, 1), up)

    contestants = {
        "ours": forward_and_backward(
            lambda x, w, up: ops.functional.partial_deconv2d(x, given.plane, w, None, up)[0], tensors, True
        ),
        "textbook": forward_and_backward(lambda x, w, up: enlarge(*given.textbook(x, w, None), up), tensors, False),
        **best_pytorch(setup, lambda _: lean, tensors),
    }
    operations = 3 * (layer.operations() + 2 * up_weight.numel() * layer.batch * layer.size**2)
    return Case(str(layer), contestants, operations, given.least_bytes() + 3 * up_weight.nbytes)


def deconvolution(setup: Setup) -> Iterator[Case]:
    return (_deconvolution_case(setup, layer) for layer in shapes.decoder(setup))


def _name_of(shape: tuple[int, ...]) -> str:
    return f"{shape[0]}×{shape[1]}×{shape[2]}²"


def _attention_case(setup: Setup, shape: tuple[int, ...]) -> Case:
    def ours(pixels: Tensor, keys: Tensor, values: Tensor, projection: Tensor) -> Tensor:
        return ops.functional.node_attention(pixels, keys @ projection, values)

    batch, channels, scale = shape[0], shape[1], shape[1] ** -0.5
    pixels, keys = setup.random(*shape), setup.random(batch, WORDS, channels, scale=scale)
    tensors = (pixels, keys, setup.random(batch, WORDS, channels), setup.random(channels, channels, scale=scale))
    contestants = {
        "ours": forward_and_backward(ours, tensors, True),
        "textbook": forward_and_backward(baselines.papers_attention, tensors, True),
        "SDPA": forward_and_backward(baselines.sdpa_attention, tensors, True),
        **best_pytorch(setup, lambda _: baselines.folded_attention, tensors),
    }
    # Seven products, as backward computes the scores again rather than store them.
    return Case(_name_of(shape), contestants, 7 * 2 * WORDS * pixels.numel(), 5 * pixels.nbytes)


def attention(setup: Setup) -> Iterator[Case]:
    return (_attention_case(setup, shape) for shape in shapes.features(setup, batch=8))


def _gram_case(setup: Setup, shape: tuple[int, ...]) -> Case:
    # A target well apart from the prediction, so that rounding flips no sign.
    prediction, target = setup.random(*shape).abs(), setup.random(*shape).abs() + 1
    targets = {False: target, True: target.contiguous(memory_format=torch.channels_last)}
    contestants = {
        "ours": forward_and_backward(lambda f: ops.functional.gram_style_loss(f, targets[True]), [prediction], True),
        "textbook": forward_and_backward(
            lambda f: F.l1_loss(baselines.usual_gram(f), baselines.usual_gram(target)), [prediction], False
        ),
        **best_pytorch(
            setup,
            lambda last: lambda f: F.l1_loss(baselines.OneProductGram.apply(f), baselines.usual_gram(targets[last])),
            [prediction],
        ),
    }
    # Two triangles and one product.
    return Case(_name_of(shape), contestants, 2 * 2 * shape[1] * prediction.numel(), 4 * prediction.nbytes)


def gram(setup: Setup) -> Iterator[Case]:
    return (_gram_case(setup, shape) for shape in shapes.features(setup, batch=5))


def assorted(setup: Setup) -> Iterator[Case]:
    """Every operator at drawn shapes. The others take theirs from every fourth convolution."""
    layers = shapes.assorted(setup)
    for layer in layers:
        yield _convolution_case(setup, layer)
    for layer in layers[::4]:
        shape = (layer.batch, layer.in_channels, layer.size, layer.size)
        halved = layer._replace(kernel=3, stride=1, size=layer.size // 2)
        yield replace(case := _deconvolution_case(setup, halved), name=f"deconvolution {case.name}")
        yield replace(case := _attention_case(setup, shape), name=f"attention {case.name}")
        yield replace(case := _gram_case(setup, shape), name=f"Gram {case.name}")


def _scaling_cases(setup: Setup, size: int) -> Iterator[Case]:
    weight, up, nodes = setup.random(64, 64, 3, 3), setup.random(64, 16, 4, 4), setup.random(1, WORDS, 64, scale=0.1)
    image, mask = setup.random(1, 64, size, size), brush_masks(1, size).to(setup.device)
    functions: dict[str, Callable[..., Tensor]] = {
        "copy": torch.neg,
        "partial convolution": lambda x: ops.functional.partial_conv2d(x, mask, weight, padding=1)[0],
        "partial deconvolution": lambda x: ops.functional.partial_deconv2d(x, mask, weight, None, up)[0],
        "node attention": lambda x: ops.functional.node_attention(x, nodes, nodes),
        "Gram matrix": ops.functional.gram_matrix,
    }
    for name, function in functions.items():
        yield Case(f"{name} {size}²", {"ours": forward_and_backward(function, [image], True)})


def scaling(setup: Setup) -> Iterator[Case]:
    """Each operator, and a plain copy, at one size and at ten times its pixels."""
    return (case for size in ((8,) if setup.quick else (256, 810)) for case in _scaling_cases(setup, size))
