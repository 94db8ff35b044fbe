import os
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import EXAMPLES, Daemon, can_unshare, free_port

import tensord

START = {"w": np.zeros((3, 5), "f4"), "b": np.ones(2, "f4")}


def gradients(step):
    return {
        name: np.cos(step + np.arange(a.size, dtype="f4")).reshape(a.shape)
        for name, a in START.items()
    }


def test_shards_match_one_daemon_and_take_a_step_once(daemon):
    with Daemon() as other:
        whole = tensord.ShardedOptimizer([daemon.url], "whole", START, lr=0.1)
        sharded = tensord.ShardedOptimizer([daemon.url, other.url], "sharded", START, lr=0.1)
        for step in range(5):
            for optimizer in whole, sharded, sharded:
                optimizer.step(gradients(step), step)
        np.testing.assert_equal(sharded.parameters(), whole.parameters())
        assert sharded.steps() == [5, 5]
        held = {t["name"]: t["bytes"] for t in other.call("GET", "/v2/tensors")["tensors"]}
        assert held == {"sharded/w": 9 * 4, "sharded/.shard": 3 * 8}


def test_another_arrangement_is_refused_and_leaves_nothing(daemon):
    start = {"w": np.arange(4, dtype="f4")}
    with Daemon() as other:
        urls = [daemon.url, other.url]
        with pytest.raises(ValueError, match="each once"):
            tensord.ShardedOptimizer([other.url, other.url], "ordered", start)
        tensord.ShardedOptimizer(urls, "ordered", start)
        with pytest.raises(ValueError, match="has shard 1 of 2, not 0 of 2"):
            tensord.ShardedOptimizer(urls[::-1], "ordered", start)
        with pytest.raises(ValueError, match="other parameters"):
            tensord.ShardedOptimizer(urls, "ordered", {"w": start["w"].reshape(2, 2)})
        np.testing.assert_equal(
            tensord.ShardedOptimizer(urls, "ordered", start).parameters()[1], start
        )


def test_a_step_that_one_shard_refuses_can_be_finished(daemon):
    with Daemon() as other:
        optimizer = tensord.ShardedOptimizer([daemon.url, other.url], "half", {"w": np.zeros(2)})
        with pytest.raises(tensord.TensordError, match=f"{other.url}.*may have taken step 0"):
            optimizer.step({"w": np.array([1, np.nan])}, 0)
        optimizer.step({"w": np.ones(2)}, 0)
        assert optimizer.steps() == [1, 1]


def test_a_global_norm_is_refused(daemon):
    with pytest.raises(ValueError, match="max_grad_norm"):
        tensord.ShardedOptimizer([daemon.url], "clipped", START, max_grad_norm=1)


def test_a_shard_that_restarts_behind_is_reported(daemon, tmp_path):
    port = free_port()
    with Daemon("--state-dir", tmp_path, "--durability", "deferred", port=port) as other:
        urls = [daemon.url, other.url]
        optimizer = tensord.ShardedOptimizer(urls, "behind", START)
        other.call("POST", "/v2/checkpoint")
        for step in range(3):
            optimizer.step(gradients(step), step)
        other.kill()
    with Daemon("--state-dir", tmp_path, port=port):
        with pytest.raises(tensord.EpochChangedError):
            optimizer.step(gradients(3), 3)
        for each in optimizer, tensord.ShardedOptimizer(urls, "behind", START):
            with pytest.raises(tensord.ShardBehindError, match="at step 0, not 3"):
                each.step(gradients(3), 3)
            with pytest.raises(tensord.ShardBehindError):
                each.parameters(timeout=0.05)
        assert optimizer.steps() == [3, 0]


@pytest.mark.skipif(not can_unshare(), reason="bubblewrap cannot run here")
def test_ray_workers_match_one_daemon_though_one_is_killed(daemon, tmp_path):
    pytest.importorskip("ray")
    # Ray looks for a cloud's metadata service whatever its settings, so it gets loopback alone.
    sandbox = "bwrap --unshare-net --unshare-pid --dev-bind / / --proc /proc --die-with-parent"
    assert "they match" in daemon.run(*sandbox.split(), sys.executable, __file__, tmp_path)


def compare_ray_with_one_daemon(folder):
    import ray_shards as example

    (fuse := folder / "fuse").touch()
    with Daemon() as first, Daemon() as second, Daemon() as alone:
        first.run(sys.executable, example.__file__, first.url, second.url, "--fuse", fuse)
        assert not fuse.exists()
        definition = "regression", example.START
        sharded = tensord.ShardedOptimizer([first.url, second.url], *definition, **example.SETTINGS)
        whole = tensord.ShardedOptimizer([alone.url], *definition, **example.SETTINGS)
        for step in range(example.STEPS):
            params = whole.parameters()[1]
            for worker in range(example.WORKERS):
                example.work(whole, params, step, worker, None)
        assert sharded.steps() == [example.STEPS] * 2
        for name, wanted in whole.parameters()[1].items():
            np.testing.assert_allclose(sharded.parameters()[1][name], wanted, atol=1e-9)
    print("they match")


if __name__ == "__main__":
    sys.path.append(str(EXAMPLES))
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    compare_ray_with_one_daemon(Path(sys.argv[1]))
