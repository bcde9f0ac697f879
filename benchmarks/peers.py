"""OpenVINO and ONNX Runtime on the same towers, for whichever of them is installed.

Neither may send anything. Install OpenVINO with `pip install --no-deps`, which leaves out its
telemetry package. ONNX Runtime's telemetry is switched off here, before it is imported.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import torch
from PIL import Image

_EXAMPLE = torch.zeros(1, 3, 224, 224)


def installed_peers(tower, scratch):
    """Yield each peer's name and precision, and its function from paths to features.

    Each runs one image on each core, as lira-pl does, so that decoding overlaps the arithmetic.
    """
    if find_spec("openvino"):
        for precision, encode in _openvino(tower):
            yield "OpenVINO", precision, _from_files(encode, tower.transform)
    if find_spec("onnxruntime") and find_spec("onnx"):  # It has no bfloat16 products on x86.
        yield "ONNX Runtime", "float32", _from_files(_onnx_runtime(tower, scratch), tower.transform)


def _from_files(encode, transform):
    def one(path):
        return torch.from_numpy(encode(transform(Image.open(path).convert("RGB"))[None].numpy()))

    def encode_files(paths):
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(one, paths)))

    return encode_files


def _openvino(tower):
    if find_spec("openvino_telemetry"):
        sys.exit("Run `pip uninstall openvino-telemetry` first: it reports each conversion.")
    import openvino

    converted = openvino.convert_model(tower, example_input=_EXAMPLE, input=[*_EXAMPLE.shape])
    cores = torch.get_num_threads()
    for precision, hint in (("float32", "f32"), ("bfloat16", "bf16")):
        options = {"NUM_STREAMS": cores, "INFERENCE_NUM_THREADS": cores}
        model = openvino.compile_model(
            converted, "CPU", options | {"INFERENCE_PRECISION_HINT": hint}
        )

        def encode(pixels, model=model):
            request = model.create_infer_request()
            request.start_async(pixels)
            request.wait()
            return request.get_output_tensor().data.copy()

        yield precision, encode


def _onnx_runtime(tower, scratch):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    file = scratch / "tower.onnx"
    torch.onnx.export(tower, (_EXAMPLE,), file, input_names=["images"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"images": pixels})[0]
