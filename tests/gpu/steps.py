"""Running a few steps on a card, without a network around them."""

from types import SimpleNamespace

import numpy as np

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.gpu.buffers import CardBuffers
from llmchat.core.engine.gpu.driver import Region
from llmchat.core.engine.gpu.kernels.tables import HEADER, ID, TOKEN, TOKEN_COUNT
from llmchat.core.engine.gpu.steps import GpuSteps, Loaded
from llmchat.core.engine.gpu.weights import CardWeights
from llmchat.core.engine.inputs import Inputs
from llmchat.core.values.events import ignore


def run_steps(gpu, matrices, write, batches, out, ids=()):
    """Each batch has an array for each of the rows that it starts from. Returns `out` after each."""
    driver, results = gpu.driver, []
    weights = CardWeights(driver, matrices)
    weights.fill(ignore)
    buffers = CardBuffers(driver, Batch(128, 1, block_tokens=1), SimpleNamespace(owners={}))
    for batch in batches:
        for rows, array in batch.items():
            driver.write(buffers[rows].start, 0, np.ascontiguousarray(array, np.float32))
        tokens = len(array)
        driver.write(buffers[out].start, 4 * tokens * out.stride, np.float32([7]))
        table = np.zeros(HEADER + tokens * TOKEN, np.int32)
        table[TOKEN_COUNT], table[HEADER + ID :: TOKEN][: len(ids)] = tokens, ids
        driver.write(buffers.table, 0, table)
        write(steps := GpuSteps(Loaded(Inputs(), weights, buffers, None, None, driver.tensor_cores), tokens, tokens))
        driver.record(gpu.compile(steps.calls.finished()), long=False)()
        (data,) = driver.read([Region(buffers[out].start, 0, 4 * (tokens * out.stride + 1))])
        assert data.view(np.float32)[-1] == 7, "wrote past the last token"
        results.append(data.view(np.float32)[:-1].reshape(tokens, -1))
    return results
