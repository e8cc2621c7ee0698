"use strict";
{
  const STEPS = 120;
  const controls = {
    a: { label: "Gate a", value: 0.9, min: 0.5, max: 0.99, step: 0.01 },
    seed: { label: "Noise sample", value: 1, min: 1, max: 20, step: 1, from: 2 },
  };

  // Both cells are h = a h + g u. They differ in g alone.
  const INPUT_GAINS = { convex: (a) => 1 - a, rglru: (a) => Math.sqrt(1 - a * a) };

  /** Gaussian, of variance 1: Box and Muller's method, on Park and Miller's generator. */
  function whiteNoise(seed) {
    let state = 7654321 * seed;
    const uniform = () => (state = (48271 * state) % 2147483647) / 2147483647;
    return range(STEPS).map(
      () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform()),
    );
  }

  function compute({ a, seed }) {
    const noise = whiteNoise(seed),
      impulse = range(STEPS).map((t) => Number(t === 0));
    const constant = range(STEPS).map(() => 1),
      lowGate = a ** 8;
    const gates = range(STEPS).map((t) => (Math.floor(t / 30) % 2 ? lowGate : a));
    const sweep = range(50).map((index) => 0.5 + index / 100);

    const cell = (gain) => {
      const run = (inputs) => scan(inputs, 0, (h, u) => a * h + gain(a) * u);
      const variance = (a) => gain(a) ** 2 / (1 - a * a),
        dcGain = (a) => (gain(a) / (1 - a)) ** 2;
      return {
        g: gain(a),
        variance: variance(a),
        dcGain: dcGain(a),
        level: gain(a) / (1 - a),
        onImpulse: run(impulse),
        onNoise: run(noise),
        onConstant: run(constant),
        variances: sweep.map(variance),
        dcGains: sweep.map(dcGain),
        switching: scan(gates, 1, (v, gate) => gate ** 2 * v + gain(gate) ** 2),
      };
    };
    const cells = { convex: cell(INPUT_GAINS.convex), rglru: cell(INPUT_GAINS.rglru) };
    return {
      a,
      timeScale: -1 / Math.log(a),
      noise,
      impulse,
      constant,
      lowGate,
      gates,
      sweep,
      ...cells,
    };
  }

  function beats({ a, timeScale, convex, rglru }) {
    return [
      {
        heading: "The same memory, two ways to write",
        text: `Both cells keep a share a of their state, like the GRU's z, and write a share g of the
          input u. The convex blend takes g = 1 − a, as the GRU does. RG-LRU, the real-gated linear
          recurrent unit, takes g = √(1 − a²). In both, an input fades to 1/e in ${fixed(timeScale, 1)} steps.`,
        working: `h = ${short(a)} h + g u, with g = ${fixed(convex.g)} or ${fixed(rglru.g)}`,
      },
      {
        heading: "The blend averages noise away",
        text: `Feed in white noise of variance 1. The inputs mostly cancel, and the blend's variance
          settles at ${fixed(convex.variance)}. Raise a: the longer the memory, the fainter the state.`,
        working: `variance = (1 − a) / (1 + a) = ${fixed(convex.variance)}`,
      },
      {
        heading: "RG-LRU keeps its size",
        text: `Independent variances add, so a step turns a variance of 1 into a² + g². RG-LRU's g is
          the one that makes this 1. However long its memory, its state stays as loud as its input.`,
        working: `variance = g² / (1 − a²) = ${fixed(rglru.variance)}`,
      },
      {
        heading: "What if the input is constant?",
        text: "Now the input is 1 at every step. Where does each state settle: below 1, at 1, or above it?",
        working: "h settles at ?",
        answer: {
          text: `The blend settles at ${short(convex.level)}. RG-LRU climbs towards ${fixed(rglru.level, 2)}, since
            equal inputs never cancel. Squared, that is a power gain of ${fixed(rglru.dcGain, 1)}.`,
          working: `g / (1 − a) = ${fixed(convex.level)} or ${fixed(rglru.level)}`,
        },
      },
      {
        heading: "No g is right for both",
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
        working: "new variance = a² × variance + g²",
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
      times = [0, STEPS - 1];
    const plot = (top, bottom, levels, xTicks) =>
      chart([48, top, 418, bottom], times, [levels[0], levels.at(-1)], {
        yTicks: ticks(...levels),
        xTicks,
      });
    const upper = plot(32, 92, above),
      lower = plot(134, 306, below, [
        [0, 1],
        [STEPS / 2, "steps"],
        [STEPS - 1, STEPS],
      ]);
    return [
      note(48, 16, title, { color: colors.input, anchor: "start" }),
      upper.axes,
      upper.curve(input, { color: colors.input, width: 1.5 }),
      note(48, 118, subtitle, { anchor: "start" }),
      lower.axes,
      CELLS.map(([name, , color], index) =>
        lower.curve(numbers[name][response], { color, width: 2.5, amount: amounts[index] }),
      ),
      show(
        limits,
        CELLS.map(([name, , color]) => {
          const { level } = numbers[name],
            [x, y] = lower.at(STEPS - 1, level);
          const limit = line([lower.at(0, level), [x, y]], { color, width: 1, dashed: true });
          return [limit, note(x, y - 12, `limit ${short(level)}`, { color, anchor: "end" })];
        }),
      ),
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
    const loudest = Math.ceil(Math.max(...[...noise, ...rglru.onNoise].map(Math.abs)));
    const onNoise = {
      input: noise,
      title: "input u: white noise",
      response: "onNoise",
      above: [-loudest, loudest],
      below: [-loudest, -1, 0, 1, loudest],
    };
    // Until the answer, the axis doesn't give it away.
    const top = answer ? Math.max(2, Math.ceil(1.15 * rglru.level)) : 2;
    const scenes = {
      1: {
        input: impulse,
        title: "input u: a single 1",
        response: "onImpulse",
        above: [0, 1],
        below: [0, Math.ceil(10 * rglru.g) / 10],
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
      CELLS.map(([, label, color], index) => key(90 + 170 * index, 345, label, color)),
    ];
  }

  const caveat =
    "RG-LRU is from the model Griffin. Its input gate is held open, and its special first token is left out.";
  lessons.push({ name: "rglru", title: "RG-LRU", caveat, controls, compute, beats, draw });
}
