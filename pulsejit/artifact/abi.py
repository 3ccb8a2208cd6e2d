"""What native code and its callers agree on.

void pulsejit_step(void *block, const void *weights)
void pulsejit_process(void *block, const void *weights, void **inputs, void **outputs, int64 ticks, int64 grain)
void pulsejit_pool(void **seats, int64 count, const void *weights)
PyObject *pulsejit_call(PyObject *table, PyObject **arguments, int64 count)

`pulsejit_process` takes one contiguous array per streamed port. The code holds no address.
"""

STEP, PROCESS, POOL, CALL = "pulsejit_step", "pulsejit_process", "pulsejit_pool", "pulsejit_call"

# A block begins with these int64 words: turns run, the signal's length once known, and ticks waiting in the ports.
STEPS_RUN, LENGTH, FILLED = range(3)
CLOCK_WORDS = 3

ALIGNMENT = 64
LANES_PER_PASS = 32  # streams that share one pass over the weights
LANES_PER_TILE = 4
