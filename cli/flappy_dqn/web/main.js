// The page's loop, and the handover between the bot and a person.

import { Bot } from "flappy-dqn-client";
import { drawBackground, drawGame, Game, getChangedKeys } from "./game.js";
import { setText, showDecision, showModel } from "./panel.js";
import { openPolicy } from "./policy.js";

const CRASH_MILLISECONDS = 1200;
const RETRY_MILLISECONDS = 500;
const MAX_CATCH_UP_MILLISECONDS = 100;

const config = JSON.parse(document.getElementById("config").textContent);
const canvas = document.getElementById("game");
const context = canvas.getContext("2d", { willReadFrequently: true });
drawBackground(context);
const background = context.getImageData(0, 0, canvas.width, canvas.height);

const records = {
  bot: { lastScore: "-", bestScore: 0, deathCount: 0 },
  person: { lastScore: "-", bestScore: 0, deathCount: 0 },
};
// Exports of format 1 do not state their rules, so this page's own server lists them.
const unstatedRules =
  (new URLSearchParams(location.search).has("server") ? null : config.unstatedRules) ?? {};
let game = new Game(config.classicRules);
let bot;
let player = "bot";
let isFlapRequested = false;
let isWaitingForFlap = false;
// The loop can be waiting for a server, so a handover interrupts it with this.
let handover = Promise.withResolvers();

function setPlayer(nextPlayer) {
  player = nextPlayer;
  [isWaitingForFlap, isFlapRequested] = [player === "person", false];
  bot?.newGame();
  canvas.classList.toggle("manual", player === "person");
  if (player === "person") canvas.focus({ preventScroll: true });
  setText("player", player === "person" ? "you" : "the bot");
  setText("toggle", player === "person" ? "Hand back" : "Take over");
  setText("problem", "");
  handover.resolve();
  handover = Promise.withResolvers();
}

document.getElementById("toggle").addEventListener("click", () => {
  setPlayer(player === "bot" ? "person" : "bot");
});
// A touch that scrolls the page produces no click, so it does not take over.
canvas.addEventListener("click", () => {
  if (player === "bot") setPlayer("person");
});
canvas.addEventListener("pointerdown", () => {
  isFlapRequested = player === "person";
});
addEventListener("keydown", (event) => {
  if (event.code !== "Space" || event.target instanceof HTMLButtonElement) return;
  event.preventDefault();
  if (event.repeat) return;
  if (player === "bot") setPlayer("person");
  else isFlapRequested = true;
});

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

function render() {
  const record = records[player];
  const crash = game.isAlive ? "" : `Crashed with a score of ${game.score}.`;
  const prompt = isWaitingForFlap ? "Your turn.\nPress Space or tap to flap." : "";
  drawGame(context, game);
  setText("status", crash ? `${crash}\nThe best is ${record.bestScore}.` : prompt);
  setText("score", game.score);
  setText("last-score", record.lastScore);
  setText("best-score", record.bestScore);
  setText("deaths", record.deathCount);
}

/** Return the bot's action for the frame on the canvas, or undefined if it has none yet. */
async function askBot() {
  try {
    const policy = bot?.policy ?? (await openPolicy(config));
    if (player !== "bot") return undefined;
    const trainedRules = policy.description.rules ?? unstatedRules[policy.version];
    showModel(policy, trainedRules, config.classicRules);
    const rules = trainedRules ?? config.classicRules;
    const hasNewRules = getChangedKeys(rules, game.rules).length > 0;
    if (hasNewRules) game = new Game(rules);
    if (hasNewRules || !bot) {
      bot = new Bot(policy, { frameRate: rules.frame_rate, background, latencyFrames: 0 });
      render();
    }
    const [isDecision, startTime] = [bot.due, performance.now()];
    const shouldFlap = await bot.flap(canvas);
    if (isDecision) showDecision(bot, performance.now() - startTime);
    setText("problem", "");
    return shouldFlap;
  } catch (error) {
    bot = undefined;
    if (player === "bot") setText("problem", `The bot cannot play: ${error.message}.`);
    await sleep(RETRY_MILLISECONDS);
    return undefined;
  }
}

let pendingAnswer;

/** The game waits for each answer, so a slow server slows it down and never delays a flap. */
async function getAction() {
  if (player === "person") {
    const shouldFlap = isFlapRequested;
    isFlapRequested = false;
    isWaitingForFlap &&= !shouldFlap;
    return isWaitingForFlap ? undefined : shouldFlap;
  }
  pendingAnswer ??= askBot().finally(() => {
    pendingAnswer = undefined;
  });
  return Promise.race([pendingAnswer, handover.promise]);
}

async function playFrame() {
  const action = await getAction();
  if (action === undefined) return;
  game.step(action);
  const record = records[player];
  record.bestScore = Math.max(record.bestScore, game.score);
  if (game.isAlive) return;
  record.lastScore = game.score;
  record.deathCount++;
  render();
  await sleep(CRASH_MILLISECONDS);
  game = new Game(game.rules);
  [isWaitingForFlap, isFlapRequested] = [player === "person", false];
  bot?.newGame();
}

async function runLoop() {
  for (let frameTime = performance.now(); ; frameTime += 1000 / game.rules.frame_rate) {
    if (performance.now() - frameTime > MAX_CATCH_UP_MILLISECONDS) frameTime = performance.now();
    await sleep(frameTime - performance.now());
    render();
    await playFrame();
  }
}

runLoop();
