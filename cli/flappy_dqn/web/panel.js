// The text and the figures beside the game. Values are set as text, never as markup.

import { getChangedKeys } from "./game.js";

const FRAME_MARGIN = 4;

export function setText(id, value) {
  const element = document.getElementById(id);
  // Rewriting an unchanged live region would make a screen reader repeat it.
  if (element.textContent !== String(value)) element.textContent = value;
}

export function showModel({ model, version, description }, rules, classicRules) {
  const { delay_frames } = description;
  const changedRules = getChangedKeys(rules ?? {}, classicRules).map(
    (key) => `${key}\u00a0${key === "flight" ? "measured" : rules[key]}`,
  );
  setText("model", model);
  setText("version", version);
  setText("rules", rules ? changedRules.join(", ") || "classic" : "not stated; classic is assumed");
  setText("delay", `${delay_frames} frame${delay_frames === 1 ? "" : "s"}`);
}

export function showDecision({ qValues, stack, policy }, milliseconds) {
  setText("latency", `${milliseconds.toFixed(1)} ms`);
  for (const [action, qValue] of qValues.entries()) {
    setText(`q${action}`, qValue.toPrecision(4));
    document.getElementById(`q${action}`).classList.toggle("chosen", qValue > qValues[1 - action]);
  }
  if (!stack) return;
  const { size, stack: depth } = policy.description;
  const canvas = document.getElementById("frames");
  [canvas.width, canvas.height] = [(size + FRAME_MARGIN) * depth - FRAME_MARGIN, size];
  const image = new ImageData(size, size);
  image.data.fill(255);
  for (let index = 0; index < depth; index++) {
    for (let pixel = 0; pixel < size * size; pixel++) {
      image.data.fill(stack[pixel * depth + index], 4 * pixel, 4 * pixel + 3);
    }
    canvas.getContext("2d").putImageData(image, (size + FRAME_MARGIN) * index, 0);
  }
}
