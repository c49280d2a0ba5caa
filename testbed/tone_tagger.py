"""A small ONNX tagger that gives logits, for how much of a pitch its window has."""

import numpy as np

RATE, WINDOW_S = 32_000, 1.0


def export_tagger(folder, hz_by_class):
    """Returns its settings."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    phases = 2 * np.pi * np.outer(np.arange(RATE * WINDOW_S) / RATE, [*hz_by_class.values()])
    constants = {"cos": np.cos(phases) / 200, "sin": np.sin(phases) / 200, "bias": np.array(6.0)}
    steps = [("MatMul", "x cos", "a"), ("MatMul", "x sin", "b"), ("Mul", "a a", "aa")]
    steps += [("Mul", "b b", "bb"), ("Add", "aa bb", "power"), ("Sub", "power bias", "logits")]
    graph = helper.make_graph(
        [helper.make_node(kind, inputs.split(), [output]) for kind, inputs, output in steps],
        "tagger",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, None])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(hz_by_class)])],
        [
            numpy_helper.from_array(value.astype(np.float32), name)
            for name, value in constants.items()
        ],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "tones.onnx")
    rows = "".join(f'{index},/m/{index},"{name}"\r\n' for index, name in enumerate(hz_by_class))
    (folder / "classes.csv").write_text(f"index,mid,display_name\r\n{rows}", "utf-8-sig")
    files = {"file": str(folder / "tones.onnx"), "labels_file": str(folder / "classes.csv")}
    return files | {"sample_rate": RATE, "window_s": WINDOW_S}
