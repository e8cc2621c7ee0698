// Keeps a caption from running ahead of its drawing.
"use strict";

const captions = (() => {
  const DECIMAL = /−?\d+\.\d+/g,
    DIGIT_SPACE = "\u2007";

  const valuesIn = (drawing) =>
    [drawing]
      .flat(Infinity)
      .join(" ")
      .replace(/<[^>]*>/g, " ")
      .match(DECIMAL) ?? [];

  /**
   * Returns a function of words. It puts a "?" for each value that the finished drawing has and the
   * present one lacks, padded so that the lines keep their breaks.
   */
  function withholding(present, finished) {
    const shown = valuesIn(present),
      due = valuesIn(finished).filter((value) => !shown.includes(value));
    const withheld = (value) =>
      due.includes(value) ? "?".padStart(value.length, DIGIT_SPACE) : value;
    return (words = "") => words.replace(DECIMAL, withheld);
  }

  return { withholding };
})();
