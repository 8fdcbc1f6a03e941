"""Core ML's neural networks. They have no reference, since Core ML does not run on Linux."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from relaywatch.errors import UsageError
from relaywatch.ir import importers
from relaywatch.models.frameworks import failing_as, importing, require
from relaywatch.models.model import Imported, Input, Shapes

_NETWORKS = ("neuralNetwork", "neuralNetworkClassifier", "neuralNetworkRegressor")
_CONVERT_AGAIN = "Convert or download it again."


class CoreMlModel:
    """A `Model` from an `.mlmodel` file or an `.mlpackage` folder."""

    def __init__(self, path: Path) -> None:
        self._path, self._import = path, importers.core_ml_importer()
        self._tools = require("coremltools")
        file = min(path.glob("Data/*/*.mlmodel"), default=None) if path.is_dir() else path
        if file is None:
            raise UsageError(f"{path} has no .mlmodel file under Data. {_CONVERT_AGAIN}")
        problem = f"{path} is not a Core ML model, or is truncated"
        with failing_as(problem, _CONVERT_AGAIN):
            self._spec = self._tools.proto.Model_pb2.Model.FromString(file.read_bytes())
        if (kind := self._spec.WhichOneof("Type")) is None:
            raise UsageError(f"{problem}. {_CONVERT_AGAIN}")
        if kind not in _NETWORKS:
            raise UsageError(
                f"{path} is a Core ML model of the type {kind}, and TVM imports only neural "
                'networks. Convert it with convert_to="neuralnetwork".'
            )
        self._network = getattr(self._spec, kind)
        self._keep_tensor_outputs()
        self.inputs = [self._input(feature) for feature in self._spec.description.input]

    def to_tvm(self, shapes: Shapes, *, with_reference: bool) -> Imported:
        """Import it with TVM's Core ML importer."""
        try:
            with importing("Core ML", str(self._path)):
                model = self._tools.models.MLModel(self._spec, skip_model_load=True)
                module, parameters = self._import(model, shapes)
        except UsageError as error:
            reshapes = any(layer.HasField("reshape") for layer in self._network.layers)
            if reshapes and any(shape[:1] != (1,) for shape in shapes.values()):
                raise UsageError(f"{error} If a reshape is the cause, try --batch 1.") from None
            raise
        return Imported(module, parameters, "TVM's Core ML importer", "Core ML")

    def _keep_tensor_outputs(self) -> None:
        """Replace a classifier's label by its probabilities, or the importer makes it an input."""
        outputs, layers = self._spec.description.output, self._network.layers
        made = {name for layer in layers for name in layer.output}
        names = [output.name for output in outputs if output.name in made]
        if not names and made:
            named = getattr(self._network, "labelProbabilityLayerName", "")
            names = [named] if named in made else list(layers[-1].output)
        del outputs[:]
        for name in names:
            outputs.add(name=name)

    def _input(self, feature: Any) -> Input:
        """Describe an input as the importer takes it: in float32, and with a batch axis."""
        if feature.type.HasField("imageType"):
            image = feature.type.imageType
            channels = 3 if image.colorSpace in (image.RGB, image.BGR) else 1
            is_fixed = image.WhichOneof("SizeFlexibility") is None
            sides = (image.height, image.width) if is_fixed else (None, None)
            return Input(feature.name, "float32", (None, channels, *sides))
        if not feature.type.HasField("multiArrayType"):
            raise UsageError(f"The input {feature.name} is not a tensor of numbers, as TVM needs.")
        array = feature.type.multiArrayType
        ranges = array.shapeRange.sizeRanges
        choices = [each.shape for each in array.enumeratedShapes.shapes]
        choices += [[r.lowerBound for r in ranges], [r.upperBound for r in ranges]]
        choices = [choice for choice in choices if len(choice) == len(array.shape)]
        dims = tuple(
            size if all(choice[axis] == size for choice in choices) else None
            for axis, size in enumerate(array.shape)
        )
        is_exact = self._network.arrayInputShapeMapping != 0  # else it is [C] or [C, H, W]
        if not is_exact and len(dims) in (1, 3):
            dims = (None, *dims)
        return Input(feature.name, "float32", dims or None)
