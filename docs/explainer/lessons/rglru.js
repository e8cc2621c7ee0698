"use strict";
{
  const STEPS = 120,
    NOISE_STEPS = 300,
    LOUDEST = 3, // The end of the noise's axis
    LOW_GATE = 0.2; // So far below any a that the blend's variance recovers under it
  // At a = 0.99 the picture spans three time scales, and most samples are far from variance 1. With
  // these, at every a, the input and the state have a power within 8% of 1 and a mean near 0.
  const TYPICAL_SEEDS = [
    56824, 63256, 76489, 97208, 103746, 106947, 107940, 132941, 133102, 180939, 204090, 241566,
    277158, 362237, 362581, 366365, 379332, 389833, 440347, 446792,
  ];
  const controls = {
    a: { label: "Gate a", value: 0.9, min: 0.5, max: 0.99, step: 0.01 },
    seed: { label: "Noise sample", value: 1, min: 1, max: TYPICAL_SEEDS.length, step: 1, from: 2 },
  };

  // Both cells are h = a h + γ u. They differ in γ alone.
  const INPUT_GAINS = { convex: (a) => 1 - a, rglru: (a) => Math.sqrt(1 - a * a) };

  const sweep = range(50).map((index) => 0.5 + index / 100);
  const meanSquare = (values) => sum(values.map((value) => value ** 2)) / values.length;

  const respond = (gain, a, inputs, start = 0) =>
    scan(inputs, start, (h, u) => a * h + gain(a) * u);

  /** The state that the noise's past leaves, and the states from there on. */
  function respondSettled(gain, a, { past, noise }) {
    const start = respond(gain, a, past).at(-1);
    return { start, onNoise: respond(gain, a, noise, start) };
  }

  /** Gaussian, of variance 1: Box and Muller's method, on Park and Miller's generator. */
  function whiteNoise(seed) {
    let state = (7654321 * seed) % 2147483647;
    const uniform = () => (state = (48271 * state) % 2147483647) / 2147483647;
    const gaussian = () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
    return { past: range(500).map(gaussian), noise: range(NOISE_STEPS).map(gaussian) };
  }

  function compute({ a, seed }) {
    const sample = whiteNoise(TYPICAL_SEEDS[seed - 1]),
      timeScale = -1 / Math.log(a);
    const impulse = range(STEPS).map((t) => Number(t === 0));
    // Long enough for the states to be seen to settle
    const constant = range(STEPS * Math.ceil((5 * timeScale) / STEPS)).map(() => 1);
    const gates = range(STEPS).map((t) => (Math.floor(t / 30) % 2 ? LOW_GATE : a));

    const cell = (gain) => {
      const variance = (a) => gain(a) ** 2 / (1 - a * a),
        dcGain = (a) => (gain(a) / (1 - a)) ** 2;
      return {
        gamma: gain(a),
        variance: variance(a),
        dcGain: dcGain(a),
        level: gain(a) / (1 - a),
        onImpulse: respond(gain, a, impulse),
        ...respondSettled(gain, a, sample),
        onConstant: respond(gain, a, constant),
        variances: sweep.map(variance),
        dcGains: sweep.map(dcGain),
        switching: scan(gates, 1, (v, gate) => gate ** 2 * v + gain(gate) ** 2),
      };
    };
    const cells = { convex: cell(INPUT_GAINS.convex), rglru: cell(INPUT_GAINS.rglru) };
    return { a, timeScale, noise: sample.noise, impulse, constant, gates, sweep, ...cells };
  }

  function beats({ a, timeScale, convex, rglru }) {
    return [
      {
        heading: "The same memory, two ways to write",
        text: `Both cells keep a share a of their state, like the GRU's z, and write the input u times a
          gain γ (gamma). The convex blend takes γ = 1 − a, as the GRU does. RG-LRU, the real-gated linear
          recurrent unit, takes γ = √(1 − a²). In both, an input fades to 1/e in ${fixed(timeScale, 1)} steps.`,
        working: `h = ${short(a)} h + γ u, with γ = ${fixed(convex.gamma)} or ${fixed(rglru.gamma)}`,
      },
      {
        heading: "The blend averages noise away",
        text: `White noise of variance 1 has been coming in for a long time. The inputs mostly cancel,
          and the blend's variance has settled at ${fixed(convex.variance)}. Raise a: the longer the memory, the fainter the state.`,
        working: `variance = (1 − a) / (1 + a) = ${fixed(convex.variance)}`,
      },
      {
        heading: "RG-LRU keeps its size",
        text: `Independent variances add, so a step turns a variance of 1 into a² + γ². RG-LRU's γ is
          the one that makes this 1. However long its memory, its state stays as loud as its input.`,
        working: `variance = γ² / (1 − a²) = ${fixed(rglru.variance)}`,
      },
      {
        heading: "What if the input is constant?",
        text: "Now the input is 1 at every step. Where does each state settle: below 1, at 1, or above it?",
        working: "h settles at ?",
        answer: {
          text: `The blend settles at ${short(convex.level)}. RG-LRU climbs towards ${short(rglru.level)}, since
            equal inputs never cancel. Squared, that is a power gain of ${fixed(rglru.dcGain, 1)}.`,
          working: `γ / (1 − a) = ${fixed(convex.level)} or ${fixed(rglru.level)}`,
        },
      },
      {
        heading: "No γ is right for both",
        text: `The blend is true to constants, and shrinks noise. RG-LRU is true to noise, and swells
          constants. The gap is the same factor for both, ${fixed(rglru.dcGain, 1)} here, and it grows with the memory.`,
        working: `(1 + a) / (1 − a) = ${fixed(rglru.dcGain, 1)}`,
      },
      {
        heading: "Now let the gate move",
        text: `A real gate changes with each token. Start at variance 1, on noise that the gate
          doesn't depend on: the blend's falls whenever its gate rises, and RG-LRU's stays at 1. In
          RG-LRU and the minGRU the gates read only the input, not the state, so unlike a GRU's,
          their steps can be computed in parallel.`,
        working: "new variance = a² × variance + γ²",
      },
    ];
  }

  const CELLS = [
    ["convex", "convex blend", shapes.colors.other],
    ["rglru", "RG-LRU", shapes.colors.state],
  ];
  const ticks = (...levels) => levels.map((level) => [level, short(level)]);

  /** An input above, and the cells' responses below. */
  function drawTraces(
    numbers,
    { input, title, response, subtitle = "state h", above, below, amounts, limits = 0 },
  ) {
    const { colors, chart, note, show, line } = shapes,
      steps = input.length;
    const plot = (top, bottom, levels, xTicks) =>
      chart([48, top, 418, bottom], [0, steps - 1], [levels[0], levels.at(-1)], {
        yTicks: ticks(...levels),
        xTicks,
      });
    const upper = plot(32, 92, above),
      lower = plot(134, 306, below, [
        [0, 1],
        [steps / 2, "steps"],
        [steps - 1, steps],
      ]);
    return [
      note(48, 16, title, { color: colors.input, anchor: "start" }),
      upper.axes,
      upper.curve(input, { color: colors.input, width: 1.2 }),
      note(48, 118, subtitle, { anchor: "start" }),
      lower.axes,
      CELLS.map(([name, , color], index) =>
        lower.curve(numbers[name][response], { color, width: 2, amount: amounts[index] }),
      ),
      show(
        limits,
        CELLS.map(([name, , color]) => {
          const { level } = numbers[name],
            [x, y] = lower.at(steps - 1, level);
          const limit = line([lower.at(0, level), [x, y]], { color, width: 1, dashed: true });
          return [limit, note(x, y - 12, `limit ${short(level)}`, { color, anchor: "end" })];
        }),
      ),
    ];
  }

  /** Of the traces as drawn, for the reader to hold against the caption's variance. */
  function drawPowers(numbers, beat, amount) {
    const { colors, note, show } = shapes,
      [name, , color] = CELLS[beat - 2];
    const label = (y, values, color) =>
      note(418, y, `this sample's power: ${fixed(meanSquare(values))}`, { color, anchor: "end" });
    return [
      label(16, numbers.noise, colors.input),
      show(5 * amount - 4, label(118, numbers[name].onNoise, color)),
    ];
  }

  function drawGains(numbers, amount) {
    const { chart, line, dot, note, key, show, colors } = shapes,
      { a, sweep } = numbers;
    const plot = chart([56, 56, 416, 306], [sweep[0], sweep.at(-1)], [1 / 300, 300], {
      log: true,
      yTicks: ticks(0.01, 0.1, 1, 10, 100),
      xTicks: [...ticks(0.5, 0.99), [0.745, "gate a"]],
    });
    const curves = ([name, , color]) => {
      const { variances, dcGains, variance, dcGain } = numbers[name];
      const path = (gains) => gains.map((gain, i) => plot.at(sweep[i], gain));
      return [
        line(path(variances), { color, width: 2, amount }),
        line(path(dcGains), { color, width: 5, dashed: true, amount }),
        dot(plot.at(a, variance), color, 5),
        dot(plot.at(a, dcGain), color, 5),
      ];
    };
    return [
      note(14, 26, "power gain", { anchor: "start" }),
      key(130, 26, "on noise", colors.soft),
      key(250, 26, "on a constant", colors.soft, { dashed: true, width: 5 }),
      plot.axes,
      line([plot.at(a, 1 / 300), plot.at(a, 300)], { color: colors.gate, width: 1 }),
      CELLS.map(curves),
      show(
        amount,
        note(62, 118, "RG-LRU on a constant", { color: colors.state, anchor: "start" }),
        note(62, 170, "RG-LRU on noise, and the blend on a constant", {
          color: colors.ink,
          anchor: "start",
        }),
        note(62, 246, "the blend on noise", { color: colors.other, anchor: "start" }),
      ),
    ];
  }

  function draw(numbers, { beat, at, answer }) {
    const { show, key, text, colors } = shapes,
      { noise, impulse, constant, gates, rglru } = numbers;
    const onNoise = {
      input: noise,
      title: "input u: white noise",
      response: "onNoise",
      above: [-LOUDEST, LOUDEST],
      below: [-LOUDEST, -1, 0, 1, LOUDEST],
    };
    // Until the answer, the axis doesn't give it away.
    const top = answer ? Math.max(2, Math.ceil(1.15 * rglru.level)) : 2;
    const scenes = {
      1: {
        input: impulse,
        title: "input u: a single 1",
        response: "onImpulse",
        above: [0, 1],
        below: [0, Math.ceil(10 * rglru.gamma) / 10],
        amounts: [at(1), at(1)],
      },
      2: { ...onNoise, amounts: [at(2), 0] },
      3: { ...onNoise, amounts: [1, at(3)] },
      4: {
        input: constant,
        title: "input u: always 1",
        response: "onConstant",
        above: [0, 1],
        below: top > 10 ? [0, top] : [0, 1, top],
        amounts: [answer, answer],
        limits: answer,
      },
      6: {
        input: gates,
        title: "gate a",
        response: "switching",
        subtitle: "variance of h",
        above: [0, 1],
        below: [0, 0.5, 1],
        amounts: [at(6), at(6)],
      },
    };
    return [
      beat === 5 ? drawGains(numbers, at(5)) : drawTraces(numbers, scenes[beat]),
      beat === 4 &&
        !answer &&
        show(at(4), text(236, 180, "?", { size: 34, bold: true, color: colors.soft })),
      (beat === 2 || beat === 3) && drawPowers(numbers, beat, at(beat)),
      CELLS.map(([, label, color], index) => key(90 + 170 * index, 345, label, color)),
    ];
  }

  const caveat =
    "RG-LRU is from the model Griffin. Its input gate is held open, and its special first token is left out. The noise samples are picked to be typical: in so short a stretch, a long memory's power can be far from its variance.";
  lessons.push({ name: "rglru", title: "RG-LRU", caveat, controls, compute, beats, draw });
}
