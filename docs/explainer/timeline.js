// Where a lesson is, and where it may go next. It knows nothing of the page.
"use strict";

class Timeline {
  static QUESTION = 4;
  static SECONDS = 16; // For each beat
  static MOVING = 0.15; // The share of a beat in which its drawing moves. The rest is for reading.

  progress = Timeline.MOVING; // Through the beat, from 0 to 1
  isAnswered = false; // By Continue. A jump past the question doesn't count.
  isPlaying = false;
  #isSettling = false; // While paused, a new beat's drawing still moves into place.
  #playsAfterAnswer = false;

  constructor(beats, beat = 1) {
    this.beats = beats;
    this.beat = clamp(beat, 1, beats);
  }

  get isAsking() {
    return this.beat === Timeline.QUESTION && !this.isAnswered;
  }

  get isMoving() {
    return this.isPlaying || this.#isSettling;
  }

  /** At rest a drawing has arrived, so a paused picture has all that its caption speaks of. */
  get isArriving() {
    return this.isMoving && this.progress < Timeline.MOVING;
  }

  get position() {
    return this.beat - 1 + this.progress;
  }

  /** For a drawing: `at(n)` and `answer` go from 0 to 1 as beat n, or the answer, arrives. */
  moment(isStill) {
    const share = isStill || !this.isArriving ? 1 : clamp(this.progress / Timeline.MOVING);
    const eased = share * share * (3 - 2 * share);
    const arrived = (beat) => (beat === this.beat ? eased : Number(beat < this.beat));
    return {
      beat: this.beat,
      at: (beat) => (beat === Timeline.QUESTION && this.isAnswered ? 1 : arrived(beat)),
      answer: this.isAsking ? 0 : arrived(Timeline.QUESTION),
    };
  }

  jump(beat) {
    this.#enter(clamp(beat, 1, this.beats));
    this.#isSettling = true;
    this.#playsAfterAnswer = false;
  }

  back() {
    if (this.beat > 1) this.jump(this.beat - 1);
  }

  next() {
    if (!this.isAsking && this.beat < this.beats) this.jump(this.beat + 1);
  }

  replay() {
    this.jump(1);
    this.isPlaying = true;
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else if (this.position === this.beats) this.replay();
    else if (!this.isAsking) this.#play();
  }

  pause() {
    this.isPlaying = this.#isSettling = false;
  }

  reveal() {
    this.isAnswered = this.#isSettling = true;
    this.isPlaying ||= this.#playsAfterAnswer;
    this.progress = 0;
  }

  /** It stops at a question that has not been answered. */
  scrub(position) {
    this.pause();
    this.#playsAfterAnswer = false;
    const isPast = this.isAnswered || this.beat > Timeline.QUESTION;
    position = clamp(position, 0, isPast ? this.beats : Timeline.QUESTION);
    this.beat = Math.max(1, Math.ceil(position));
    this.progress = position - (this.beat - 1);
    this.isAnswered &&= this.beat >= Timeline.QUESTION;
  }

  advance(seconds) {
    this.progress += seconds / Timeline.SECONDS;
    if (!this.isPlaying || this.isAsking) {
      if (this.progress < Timeline.MOVING) return;
      this.#playsAfterAnswer = this.isPlaying;
      this.progress = Timeline.MOVING;
      this.pause();
    } else if (this.progress >= 1 && this.beat < this.beats) {
      this.#enter(this.beat + 1);
    } else if (this.progress >= 1) {
      this.progress = 1;
      this.pause();
    }
  }

  /** A beat that was opened or stepped to has only its reading time left, so it is drawn afresh. */
  #play() {
    if (this.progress === Timeline.MOVING) this.progress = 0;
    this.isPlaying = true;
  }

  #enter(beat) {
    this.beat = beat;
    this.progress = 0;
    this.isAnswered &&= beat > Timeline.QUESTION;
  }
}
