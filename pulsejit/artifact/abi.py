"""What native code and its callers agree on. The code holds no address.

void pulsejit_step(void *state, const void *weights)
void pulsejit_process(void *state, const void *weights, int64 *inputs, int64 *outputs, int64 ticks, int64 unit)
void pulsejit_process_live(the same)
int64 pulsejit_create_adapter(void *adapter, int64 rate, int64 unit)
void pulsejit_reset_adapter(void *adapter)
int64 pulsejit_adapter_latency(const void *adapter, int64 output)
int64 pulsejit_adapter_frames(const void *state, const void *adapter, int64 output, int64 ticks)
void pulsejit_run_adapter(void *state, const void *weights, void *adapter, int64 *inputs, int64 *outputs, int64 ticks)
void pulsejit_pool(void **states, int64 count, const void *weights)
int64 pulsejit_end(void *state, const int64 *input_frames, int64 *output_frames)
PyObject *pulsejit_call(PyObject *table, PyObject **arguments, int64 count)

`pulsejit_process` takes the address of one contiguous array per streamed port that is not empty, each with the
frames that fall due in `ticks`. `unit` is a number of ticks that divides both the pulse and every block.
`pulsejit_process_live` also replaces each NaN or infinite input sample or knob with zero, and counts it. It leaves
the caller's arrays as they are.

The adapter's functions do the same at a host's rate; `pulsejit_kernels.adapting` describes them. Their `output`
counts only the outputs that have an array.

`pulsejit_end` is `pulsejit_kernels.ending.end`. A program that has no lengths lacks it.

`pulsejit_call` gives True if it stepped and the status is still OK. It does not step once the status is set.
"""

STEP, POOL, END, CALL = "pulsejit_step", "pulsejit_pool", "pulsejit_end", "pulsejit_call"
PROCESS, PROCESS_LIVE = "pulsejit_process", "pulsejit_process_live"
CREATE_ADAPTER, RESET_ADAPTER = "pulsejit_create_adapter", "pulsejit_reset_adapter"
ADAPTER_LATENCY, ADAPTER_FRAMES = "pulsejit_adapter_latency", "pulsejit_adapter_frames"
RUN_ADAPTER = "pulsejit_run_adapter"
ADAPTER = (CREATE_ADAPTER, RESET_ADAPTER, ADAPTER_LATENCY, ADAPTER_FRAMES, RUN_ADAPTER)

# A state begins with a header of int64 words. The first three are its clock.
STEPS_RUN = 0
LENGTH = 1  # of the signal, once it is known
FILLED = 2  # ticks waiting in the ports for the rest of their pulse
STATUS = 3  # OK, or the first fault since the reset
CAUSE = 4  # with BAD_INDEX: which of the artifact's `index_checks` failed, from zero
REPLACED = 5  # how many input samples `pulsejit_process_live` has replaced since the reset
CLOCK_WORDS, HEADER_WORDS = 3, 6

# Values of the status. After a fault, steps stay memory-safe, but what they give is not the model's output.
OK = 0
BAD_INDEX = 1  # an index lay outside its table
TOO_LONG = 2  # the signal went past the last position that the model has

ALIGNMENT = 64
LANES_PER_PASS = 32  # streams that share one pass over the weights
LANES_PER_TILE = 4
