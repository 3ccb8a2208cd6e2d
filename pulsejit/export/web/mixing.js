// Mixing a source up or down to an input's channels, by the Web Audio API's rules for speakers.

const HALF_POWER = Math.SQRT1_2;

// SPEAKER_GAINS[from][to] has a row for each channel made, with the gain of each channel of the source.
// Quad is left, right and two surrounds. 5.1 is left, right, centre, bass and two surrounds.
// Between other counts, channels keep their numbers: extra ones are dropped, and missing ones are silent.
const SPEAKER_GAINS = {
  1: {
    2: [[1], [1]],
    4: [[1], [1], [0], [0]],
    6: [[0], [0], [1], [0], [0], [0]],
  },
  2: {
    1: [[0.5, 0.5]],
  },
  4: {
    1: [[0.25, 0.25, 0.25, 0.25]],
    2: [[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5]],
    6: [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
  },
  6: {
    1: [[HALF_POWER, HALF_POWER, 1, 0, 0.5, 0.5]],
    2: [[1, 0, HALF_POWER, 0, HALF_POWER, 0], [0, 1, HALF_POWER, 0, 0, HALF_POWER]],
    4: [[1, 0, HALF_POWER, 0, 0, 0], [0, 1, HALF_POWER, 0, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]],
  },
};

/** Fill one `channel` of `targets`, whose samples are `step` apart, from all the channels in `sources`. */
function mixChannel(sources, targets, channel, step) {
  const target = targets[channel];
  const gains = SPEAKER_GAINS[sources.length]?.[targets.length]?.[channel];
  for (let at = 0; at < target.length; at += step) target[at] = 0;
  for (let number = 0; number < sources.length; number++) {
    const source = sources[number];
    const gain = gains ? gains[number] : Number(number === channel);
    if (!gain) continue;
    for (let frame = 0; frame < source.length; frame++) target[frame * step] += gain * source[frame];
  }
}
