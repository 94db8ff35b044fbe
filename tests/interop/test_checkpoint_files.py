import numpy as np
import pytest
from harness import DEVICE, Daemon

import tensord

safetensors = pytest.importorskip("safetensors.numpy")


def test_the_safetensors_library_opens_a_checkpoint(tmp_path):
    with Daemon("--state-dir", tmp_path) as daemon:
        td = tensord.connect(daemon.url)
        td.adam("o", [td.put("w", np.array([1, 2], "f4"))], lr=0).step({"w": [10.0, 20.0]})
    saved = [
        each
        for path in tmp_path.glob("*.safetensors")
        for each in safetensors.load_file(path).values()
    ]
    found = sorted(each.tolist() for each in saved if each.shape == (2,))
    np.testing.assert_allclose(found, [[0.1, 0.4], [1, 2], [1, 2]], rtol=1e-5)


@pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")
def test_a_checkpoint_has_what_a_process_wrote_through_an_export(tmp_path):
    import torch

    import tensord.torch

    with Daemon("--state-dir", tmp_path, "--allow-shared-memory") as daemon:
        td, param = tensord.connect(daemon.url), torch.zeros(5, device="cuda", requires_grad=True)
        optimizer = tensord.torch.Adam([param], name="o", client=td)
        for value in 1, 2:
            param.data.fill_(value)
            torch.cuda.synchronize()
            td.checkpoint()
        optimizer.close()
        daemon.kill()
    with Daemon("--state-dir", tmp_path) as daemon:
        assert daemon.call("GET", "/v2/tensors/o.0")["data"] == [2] * 5
