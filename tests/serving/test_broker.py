"""openpi's ActionChunkBroker takes one row of every array in a reply at each step."""

from pathlib import Path

import numpy as np
import pytest

from servers import Server

HORIZON = 8
BASE = f"""
import numpy as np

class Base:
    def infer(self, obs):
        return {{
            "actions": np.arange({HORIZON})[:, None] + obs["state"],
            "features": [1, 2, 3],
            "embeddings": np.arange(6).reshape(2, 3),
            "logprob": obs["logprob"],
            "version": "v2",
        }}
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    module = pytest.importorskip("openpi_client.websocket_client_policy")
    folder = tmp_path_factory.mktemp("model")
    Path(folder, "policy.py").write_text(f"{BASE}\ndef load(folder):\n    return Base()\n")
    with Server(folder) as server:
        yield module.WebsocketClientPolicy("127.0.0.1", server.port)


@pytest.mark.parametrize("logprob", [-1.5, [-1.5], [-1.0, -2.0], [*range(HORIZON)]])
def test_each_step_gets_its_own_row_and_the_rest_whole(client, logprob):
    module = pytest.importorskip("openpi_client.action_chunk_broker")
    broker, obs = module.ActionChunkBroker(client, HORIZON), {"state": np.zeros(2)}
    is_by_step = np.size(logprob) == HORIZON
    for step in [*range(HORIZON)] * 2:
        result = broker.infer(obs | {"logprob": logprob})
        assert result["actions"].tolist() == [step, step]
        assert (result["features"], result["version"]) == ([1, 2, 3], "v2")
        assert np.ndarray(**result["embeddings"]).tolist() == [[0, 1, 2], [3, 4, 5]]
        assert result["action_logprob"] == (step if is_by_step else logprob)


def test_a_request_with_our_key_still_gets_arrays(client):
    result = client.infer({"state": np.zeros(2), "logprob": -1.5, "smoothrl": {"id": 0}})
    shapes = [result[key].shape for key in ("actions", "features", "embeddings", "action_logprob")]
    assert shapes == [(HORIZON, 2), (3,), (2, 3), ()]
