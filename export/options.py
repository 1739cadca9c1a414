"""What to export, and how close to its Keras model the file must stay. This loads no TensorFlow."""

from dataclasses import dataclass

from tfface.core.conventions import parse_convention
from tfface.core.errors import InputError, require_extra
from tfface.core.options import Options, option
from tfface.runtime.engines.tensorrt import tensorrt_module

FORMATS = ("tflite", "onnx", "tensorrt", "bundle")
BUNDLE_FILES = BUNDLE_DETECTOR, BUNDLE_RECOGNIZER, BUNDLE_SETTINGS = (
    "detector.tflite",
    "recognizer.tflite",
    "bundle.json",
)
PRECISIONS = ("fp32", "fp16", "int8")


@dataclass(frozen=True)
class Floor:
    """The least cosine (embedders) or PSNR in dB (generators) that an export may show."""

    worst: float
    mean: float


_COSINE_FLOORS = {"fp32": Floor(0.9999, 0.9999), "fp16": Floor(0.999, 0.999), "int8": Floor(0.95, 0.99)}
_PSNR_FLOORS = {"fp32": Floor(60, 60), "fp16": Floor(50, 50), "int8": Floor(30, 30)}
FLOORS = {"embedder": _COSINE_FLOORS, "augmenter": _PSNR_FLOORS, "view generator": _PSNR_FLOORS}
# Its warp may round a pixel otherwise.
FLOORS["bundle"] = _COSINE_FLOORS | {"fp32": _COSINE_FLOORS["fp16"]}


@dataclass(frozen=True)
class ExportOptions(Options):
    format: str = option(
        "tflite", "The format. By default, --out's suffix decides. A bundle is a folder for apps.", choices=FORMATS
    )
    precision: str = option("fp32", "The precision.", choices=PRECISIONS)
    full_integer: bool = option(False, "For NPUs: an int8 .tflite whose activations are all calibrated.")
    input: str = option(
        "", "ONNX with another program's input, in NCHW: insightface, adaface, opencv, or MEAN,SCALE,rgb|bgr."
    )
    insightface: bool = option(False, "The same as --input=insightface.")
    max_batch: int = option(
        64, "The most images a TensorRT engine takes at once; tfface splits larger batches.", within=(1, 4096)
    )
    turing: bool = option(False, "Build a TensorRT-RTX engine for RTX 20 cards, in place of all later ones.")
    frame_pixels: int = option(1920 * 1088, "The most pixels of a frame that a bundle takes.", within=(2**17, 2**24))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.full_integer and (self.format, self.precision) != ("tflite", "int8"):
            raise InputError("--full_integer needs --format=tflite and --precision=int8")
        if self.turing and self.format != "tensorrt":
            raise InputError("--turing needs --format=tensorrt")
        if self.insightface and self.input:
            raise InputError("give either --input or --insightface")
        if self.convention != "rgb" and self.format in ("tflite", "bundle"):
            raise InputError("--input and --insightface need --format=onnx or --format=tensorrt")
        if self.input and parse_convention(self.input).per_image:
            raise InputError(f"--input={self.input} loses each image's brightness and contrast, which the model needs")

    @property
    def convention(self) -> str:
        """As the file's metadata has it."""
        return str(parse_convention(self.input)) if self.input else "insightface" if self.insightface else "rgb"

    @property
    def fixes_ranges(self) -> bool:
        """Whether activation ranges come from the calibration faces, which must then be real ones."""
        return self.precision == "int8" and (self.full_integer or self.format in ("onnx", "tensorrt"))

    def require_libraries(self) -> None:
        require_extra("train" if self.format in ("tflite", "bundle") else "export", f"Exporting to {self.format}")
        if self.format == "tensorrt":
            tensorrt_module()
            require_extra("tensorrt", "Exporting to tensorrt")
