/* A host for a mono model: raw float32 samples from standard input to standard output, with the delay
 * taken out and the tail flushed, so that the result is the model's output on the whole signal.
 *
 *   pulsejit export model.onnx -o amp.so
 *   cc -I. examples/host.c amp.so -Wl,-rpath,'$ORIGIN' -o host
 *   ./host < in.f32 > out.f32
 *
 * The rpath makes the host look for amp.so beside itself, so it runs from any folder. On macOS, write
 * @loader_path for $ORIGIN. On Windows, export amp.dll and run: cl /std:c11 /I. examples\host.c amp.lib
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "amp.h"

#if AMP_INPUTS != 1 || AMP_OUTPUTS != 1 || AMP_INPUT0_ELEMENTS != AMP_INPUT0_FRAMES || \
    AMP_OUTPUT0_ELEMENTS != AMP_OUTPUT0_FRAMES
#error "this host takes one mono input and one mono output"
#endif

static _Alignas(AMP_STATE_ALIGNMENT) unsigned char state[AMP_STATE_SIZE];
static float in[AMP_INPUT0_FRAMES], out[AMP_OUTPUT0_FRAMES];
static int64_t position = -AMP_OUTPUT0_DELAY; /* of the next output frame in the signal */

/* Step, and write the real frames: those in [0, length). */
static void advance(int64_t length) {
    const float *inputs[] = {in};
    float *outputs[] = {out};
    amp_step(state, inputs, outputs);
    if (amp_status(state) != AMP_OK) {
        fprintf(stderr, "%s\n", amp_status_text(state));
        exit(1);
    }
    for (int frame = 0; frame < AMP_OUTPUT0_FRAMES; frame++, position++)
        if (position >= 0 && position < length) fwrite(&out[frame], sizeof *out, 1, stdout);
    memset(in, 0, sizeof in);
}

int main(void) {
    int64_t total = 0, length;
    size_t count;

#ifdef _WIN32 /* otherwise samples are taken for text, and their line ends are changed */
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    if (!amp_supported()) {
        fprintf(stderr, "this processor cannot run a library that was exported for %s\n", AMP_CPU);
        return 1;
    }

    amp_reset(state);
    while ((count = fread(in, sizeof *in, AMP_INPUT0_FRAMES, stdin)) == AMP_INPUT0_FRAMES) {
        total += AMP_INPUT0_FRAMES;
        advance(INT64_MAX);
    }

    total += (int64_t)count; /* these last samples are still waiting in `in` */
    int64_t steps = amp_end(state, &total, &length);
    if (steps < 0) {
        fprintf(stderr, "the model has no output for %lld samples\n", (long long)total);
        return 1;
    }
    while (steps--) advance(length);
    return ferror(stdin) || fflush(stdout) || ferror(stdout);
}
