"""A run that several threads use at once."""

from concurrent.futures import ThreadPoolExecutor

import torch

from tests.runner.support import MLP, blobs, fit, spec


def test_threads_get_the_seeds_predictions_and_leave_the_generator_alone():
    noise = {"type": "Expr", "value": "hidden + randn_like(hidden)"}
    run, inputs = fit(spec([MLP[0], noise, MLP[2]]), blobs(16)), blobs(64)[0]
    expected, before = run.predict(inputs), torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run.predict, [inputs] * 24)) == [expected] * 24
    assert torch.equal(torch.get_rng_state(), before)
