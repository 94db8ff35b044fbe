"""The squared hinge loss as a model of Triton's Python back end."""

import numpy as np
import triton_python_backend_utils as backend


def respond(request):
    y_pred, y_true = (
        backend.get_input_tensor_by_name(request, name).as_numpy() for name in ("y_pred", "y_true")
    )
    # One temporary and a dot product, which is as quick as NumPy gets.
    shortfall = y_true * y_pred
    np.subtract(1, shortfall, out=shortfall)
    np.maximum(shortfall, 0, out=shortfall)
    loss = np.float32([shortfall @ shortfall / len(shortfall)])
    return backend.InferenceResponse([backend.Tensor("loss", loss)])


class TritonPythonModel:
    def execute(self, requests):
        return [respond(request) for request in requests]
