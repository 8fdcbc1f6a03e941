"""ResNets with timm's trained weights, and a MobileNetV2 with live batch-norm statistics."""

import torch
from torch import nn


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class Block(nn.Module):
    """Its layers have timm's names, so that its weights load."""

    def __init__(self, inputs, width, stride, is_bottleneck):
        super().__init__()
        layers = [(inputs, width, 3, stride), (width, width, 3)]
        if is_bottleneck:
            layers = [(inputs, width, 1), (width, width, 3, stride), (width, 4 * width, 1)]
        self.depth, self.outputs = len(layers), layers[-1][1]
        for number, layer in enumerate(layers, 1):
            for name, module in zip(("conv", "bn"), conv_norm(*layer), strict=True):
                self.add_module(f"{name}{number}", module)
        projection = conv_norm(inputs, self.outputs, 1, stride) if inputs != self.outputs else ()
        self.downsample = nn.Sequential(*projection)

    def forward(self, x):
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = y.relu() if number < self.depth else y
        return (y + self.downsample(x)).relu()


def resnet(depth):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model, channels = nn.Sequential(), 64
    model.conv1, model.bn1 = conv_norm(3, channels, 7, 2)
    model.act, model.pool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        model.add_module(f"layer{stage + 1}", blocks := nn.Sequential())
        for number in range(count):
            blocks.append(
                Block(channels, 64 << stage, 2 if stage and not number else 1, depth > 18)
            )
            channels = blocks[-1].outputs
    model.mean, model.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model.fc = nn.Linear(channels, 1000)
    file = hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors")
    model.load_state_dict(load_file(file))
    return model.eval()


class InvertedResidual(nn.Sequential):
    def __init__(self, inputs, outputs, stride, expansion):
        inner = inputs * expansion
        expand = (*conv_norm(inputs, inner, 1), nn.ReLU6()) if expansion > 1 else ()
        depthwise = *conv_norm(inner, inner, 3, stride, inner), nn.ReLU6()
        super().__init__(*expand, *depthwise, *conv_norm(inner, outputs, 1))
        self.is_residual = inputs == outputs and stride == 1

    def forward(self, x):
        return super().forward(x) + x if self.is_residual else super().forward(x)


def mobilenet_v2(side):
    torch.manual_seed(0)
    model, channels = nn.Sequential(*conv_norm(3, 32, 3, 2), nn.ReLU6()), 32
    widths, counts = (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1)
    for width, count, stride in zip(widths, counts, (1, 2, 2, 2, 1, 2, 1), strict=True):
        for number in range(count):
            expansion = 1 if width == widths[0] else 6
            model.append(InvertedResidual(channels, width, 1 if number else stride, expansion))
            channels = width
    head = nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    model.extend([*conv_norm(channels, 1280, 1), *head])
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.randn(32, 3, side, side))
    return model.eval()


def save_network(name, dtype, side, path):
    model = mobilenet_v2(side) if name == "mobilenet_v2" else resnet(int(name[-2:]))
    dtype = getattr(torch, dtype)
    model, example = model.to(dtype), (torch.randn(2, 3, side, side, dtype=dtype),)
    if path.suffix == ".onnx":
        torch.onnx.export(model, example, path, dynamo=False)
    else:
        torch.export.save(torch.export.export(model, example), path)
