"""What native code and its callers agree on. The code holds no address.

void pulsejit_step(void *state, const void *weights)
void pulsejit_process(void *state, const void *weights, int64 *inputs, int64 *outputs, int64 ticks, int64 unit)
void pulsejit_process_live(the same)
int64 pulsejit_advance(void *state, const void *weights, int64 *cursors, int64 ticks, int64 unit, int64 live)
void pulsejit_pool(void **states, int64 count, const void *weights)
int64 pulsejit_end(void *state, const int64 *input_frames, int64 *output_frames)
PyObject *pulsejit_call(PyObject *table, PyObject **arguments, int64 count)

`pulsejit_process` takes the address of one contiguous array per streamed port that is not empty, each with the
frames that fall due in `ticks`. `unit` is a number of ticks that divides both the pulse and every block.
`pulsejit_process_live` also replaces each NaN or infinite input sample or knob with zero, and counts it. It leaves
the caller's arrays as they are.

`pulsejit_advance` is `pulsejit_kernels.process.advance`, by which an adapter runs the model. It gives 0, since
Numba calls a pointer as if it had a result, and WebAssembly checks that it has.

`pulsejit_end` is `pulsejit_kernels.ending.end`. A program that has no lengths lacks it.

`pulsejit_call` gives True if it stepped and the status is still OK. It does not step once the status is set.

The adapter's functions are the same for every model, so they are compiled once for a machine, apart from any artifact.
`pulsejit_kernels.adapting` describes them. `table` is a `port_table`, and `output` counts only the outputs that have
an array.

int64 pulsejit_create_adapter(const int64 *table, void *adapter, int64 rate, int64 unit)
void pulsejit_reset_adapter(const int64 *table, void *adapter)
int64 pulsejit_adapter_latency(const int64 *table, const void *adapter, int64 output)
int64 pulsejit_adapter_frames(const int64 *table, const void *adapter, const void *state, int64 output, int64 ticks)
void pulsejit_run_adapter(const int64 *table, void *adapter, void *state, const void *weights, pulsejit_advance,
                          int64 *inputs, int64 *outputs, int64 ticks)
"""

STEP, POOL, END, CALL = "pulsejit_step", "pulsejit_pool", "pulsejit_end", "pulsejit_call"
PROCESS, PROCESS_LIVE, ADVANCE = "pulsejit_process", "pulsejit_process_live", "pulsejit_advance"
CREATE_ADAPTER, RESET_ADAPTER = "pulsejit_create_adapter", "pulsejit_reset_adapter"
ADAPTER_LATENCY, ADAPTER_FRAMES = "pulsejit_adapter_latency", "pulsejit_adapter_frames"
RUN_ADAPTER = "pulsejit_run_adapter"
ADAPTER = (CREATE_ADAPTER, RESET_ADAPTER, ADAPTER_LATENCY, ADAPTER_FRAMES, RUN_ADAPTER)

# A port table begins with these words. Those of each port follow, as `pulsejit_kernels.process` lists them.
INPUT_COUNT, STREAMED_COUNT, PORT_COUNT, PULSE_TICKS, FIRST_PORT = range(5)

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
