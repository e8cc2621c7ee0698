"use strict";
{
  const controls = {
    f: { label: "Forget gate f", value: 0.95, min: 0.5, max: 1, step: 0.01 },
    links: { label: "Length", value: 20, min: 10, max: 60, step: 1 },
  };

  function compute({ f, links }) {
    const w = 0.8,
      powers = (factor) => range(links + 1).map((count) => factor ** count);
    const halfLife = Math.log(0.5) / Math.log(f);
    return { w, f, links, plain: powers(w), gated: powers(f), ratio: (f / w) ** links, halfLife };
  }

  function beats({ w, f, links, plain, gated, ratio, halfLife }) {
    const power = (base, count) => `${short(base)}${superscript(count)}`;
    const both = (count, show = (values) => tiny(values[count])) =>
      `${power(w, count)} = ${show(plain)} and ${power(f, count)} = ${show(gated)}`;
    const fading =
      f < 1
        ? `This f halves the signal every ${fixed(halfLife, 1)} steps.`
        : "An f of exactly 1 loses nothing.";
    const times = (factor) => (factor < 1000 ? fixed(factor, 1) : scientific(factor));
    const contrast =
      f === w
        ? "With f equal to the RNN's factor, the two routes carry the same."
        : ratio >= 1
          ? `The LSTM's route carries ${times(ratio)} times as much as the RNN's.`
          : `With f this low, the RNN carries ${times(1 / ratio)} times as much.`;
    const quotient = (more, less, factor) =>
      `${tiny(more[links])} / ${tiny(less[links])} ≈ ${times(factor)}`;
    return [
      {
        heading: "Learning needs a route back",
        text: `To learn from a late mistake, a network must give credit or blame to an early state.
          Nudge the first state, and see how far a later one moves: that is its sensitivity. Before
          any step, it is ${short(plain[0])}.`,
        working: "sensitivity = later change / first change",
      },
      {
        heading: "One link",
        text: `Each step is a link in a chain. With no new input, a linear RNN multiplies its state by ${short(w)}, and so the nudge
          too. The LSTM's memory is multiplied only by its forget gate, held here at ${short(f)}.`,
        working: both(1),
      },
      {
        heading: "Five links",
        text: `The factors multiply. On this logarithmic axis a constant factor is a straight line,
          and the smaller the factor, the steeper it falls.`,
        working: both(5),
      },
      {
        heading: `What is left after ${links} links?`,
        text: `Estimate ${power(w, links)} and ${power(f, links)}. And does an f near 1 save every gradient?`,
        working: both(links, () => "?"),
        answer: {
          text: `${tiny(plain[links])} and ${tiny(gated[links])}. And no: any f below 1 fades in the
            end, and this is just one route.`,
          working: both(links),
        },
      },
      {
        heading: f === w ? "Equal factors, no gap" : "The gap grows with every link",
        text: `${contrast} ${fading} The point is
          that a gate can stay near 1 for just as long as a memory is needed.`,
        working: ratio >= 1 ? quotient(gated, plain, ratio) : quotient(plain, gated, 1 / ratio),
      },
      {
        heading: "It is not the whole story",
        text: `The memory also reaches later steps through h and the gates, and those routes can
          shrink or swell. A saturated tanh, flat for a large c, or a shut output gate can still block
          credit on its way back from the readout, the layer that makes the prediction. The direct route makes long memory learnable, not certain.`,
        working: "gradient = the direct route + all the others",
      },
    ];
  }

  function draw({ w, f, links, plain, gated }, { beat, at, answer }) {
    const { colors, show, ring, dot, line, arrow, text, note, key, chart } = shapes;
    const reach = at(2) + 4 * at(3) + (links - 5) * answer,
      whole = Math.floor(reach);
    const decades = Math.max(3, Math.ceil(-Math.log10(Math.min(plain[links], gated[links]))));
    const levels = range(decades + 1).filter((d) => d % Math.ceil(decades / 5) === 0);
    const plot = chart([56, 152, 352, 312], [0, links], [10 ** -decades, 1], {
      log: true,
      xTicks: [0, 5, links].map((count) => [count, count]),
      yTicks: levels.map((d) => [10 ** -d, d < 3 ? short(10 ** -d) : `10${superscript(-d)}`]),
    });
    const routes = [
      [plain, w, colors.input],
      [gated, f, colors.state],
    ];
    const labelHeights = routes.map(([values]) => plot.at(0, values[whole])[1]);
    const crowding = Math.max(0, 18 - Math.abs(labelHeights[0] - labelHeights[1])) / 2;

    const curve = ([values, factor, color], index) => {
      const tip = plot.at(reach, factor ** reach),
        side = f >= w === (index === 1) ? -1 : 1;
      const label = text(tip[0] + 9, tip[1] + side * crowding, tiny(values[whole]), {
        color,
        bold: true,
        anchor: "start",
      });
      return [
        plot.curve(values, { color, width: 3, amount: reach / links }),
        dot(tip, color, 5),
        (whole > 0 || index) && label,
      ];
    };

    const link = (index) => {
      const x = 36 + 72 * index,
        lit = clamp(reach - index);
      return [
        show(
          0.25 + 0.75 * lit,
          arrow(
            [
              [x + 12, 44],
              [x + 60, 44],
            ],
            { color: colors.state, width: 3 },
          ),
        ),
        show(lit, note(x + 36, 28, `× ${short(f)}`, { color: colors.state })),
        arrow(
          [
            [x + 6, 55],
            [x + 22, 74],
            [x + 50, 74],
            [x + 66, 55],
          ],
          { color: colors.gate, dashed: true, amount: at(6) },
        ),
      ];
    };

    return [
      range(5).map(link),
      range(6).map((index) => [
        ring([36 + 72 * index, 44], colors.state, 12),
        note(36 + 72 * index, 43, "c", { color: colors.state }),
      ]),
      text(423, 44, "…"),
      beat === 1 &&
        show(
          at(1),
          arrow([
            [36, 90],
            [36, 60],
          ]),
          note(46, 84, "nudge this", { anchor: "start" }),
        ),
      show(at(6), note(220, 90, "other routes, through h and the gates", { color: colors.gate })),
      key(56, 118, "LSTM's direct route", colors.state),
      key(250, 118, "linear RNN", colors.input),
      plot.axes,
      note(220, 344, "sensitivity, by the number of links"),
      show(
        at(5),
        line([plot.at(links, plain[links]), plot.at(links, gated[links])], {
          color: colors.ink,
          dashed: true,
          amount: at(5),
        }),
      ),
      routes.map(curve),
      beat === 4 &&
        show(
          at(4) - answer,
          text(plot.at(links, 1)[0], 226, "?", { size: 34, bold: true, color: colors.soft }),
        ),
    ];
  }

  const caveat =
    "It follows one route with a constant gate and no writes, not the full Jacobian, which would count every route.";
  lessons.push({
    name: "credit",
    title: "A route for credit",
    caveat,
    controls,
    compute,
    beats,
    draw,
  });
}
