// The game's physics and its drawing. `rules` has the keys of a rules file.

const WIDTH = 288;
const GROUND_Y = 404;
const SCREEN_HEIGHT = 512;

/** Compare by value: `flight` is an array, and each poll of the model returns a new one. */
export function getChangedKeys(rules, baseRules) {
  return Object.keys(rules).filter((key) => String(rules[key]) !== String(baseRules[key]));
}

export class Game {
  velocity = 0;
  score = 0;
  isAlive = true;

  constructor(rules, random = Math.random) {
    this.rules = rules;
    this.random = random;
    this.y = rules.bird_y;
    // With a measured flight curve, a game starts at the top of an arc.
    this.framesSinceFlap = rules.flight?.findLastIndex((velocity) => velocity < 0) ?? 0;
    this.pipes = [this.#createPipe(WIDTH)];
  }

  /** Simulate one frame. */
  step(shouldFlap) {
    const { rules, pipes } = this;
    const fallingVelocity = Math.min(this.velocity + rules.gravity, rules.max_fall);
    this.velocity = shouldFlap ? rules.flap : fallingVelocity;
    this.framesSinceFlap = shouldFlap ? 0 : this.framesSinceFlap + 1;
    if (rules.flight?.length)
      this.velocity = rules.flight[this.framesSinceFlap] ?? rules.flight.at(-1);
    this.y = Math.max(this.y + this.velocity, rules.ceiling === "open" ? -Infinity : 0);
    if (pipes.at(-1).x <= WIDTH) {
      const jitter = this.#drawInteger(rules.spacing_jitter);
      pipes.push(this.#createPipe(pipes.at(-1).x + rules.spacing + jitter));
    }

    const scoringX = rules.bird_x + (rules.bird_width - rules.pipe_width) / 2;
    const wasAhead = pipes.filter((pipe) => pipe.x > scoringX);
    for (const pipe of pipes) pipe.x -= rules.pipe_speed;
    const isOutOfBounds =
      this.y + rules.bird_height >= GROUND_Y || (rules.ceiling === "fatal" && this.y <= 0);
    this.isAlive = !isOutOfBounds && !pipes.some((pipe) => this.#collidesWith(pipe));
    if (this.isAlive && wasAhead.some((pipe) => pipe.x <= scoringX)) this.score++;
    if (pipes[0].x < -rules.pipe_width) pipes.shift();
  }

  #collidesWith({ x, gapTop }) {
    const { bird_x, bird_width, bird_height, pipe_width, gap } = this.rules;
    const overlapsColumn = x < bird_x + bird_width && x + pipe_width > bird_x;
    return overlapsColumn && (this.y < gapTop || this.y + bird_height > gapTop + gap);
  }

  #createPipe(x) {
    const { gap_top_min, gap_top_max, gap_top_step } = this.rules;
    const stepCount = Math.floor((gap_top_max - gap_top_min) / gap_top_step);
    return { x, gapTop: gap_top_min + gap_top_step * this.#drawInteger(stepCount) };
  }

  #drawInteger(maximum) {
    return Math.floor(this.random() * (maximum + 1));
  }
}

function fillRectangle(context, color, ...box) {
  context.fillStyle = color;
  context.fillRect(...box);
}

function drawGround(context) {
  fillRectangle(context, "#1c2040", 0, GROUND_Y, WIDTH, SCREEN_HEIGHT - GROUND_Y);
  fillRectangle(context, "#5a62a8", 0, GROUND_Y, WIDTH, 2);
}

export function drawBackground(context) {
  const scale = context.canvas.width / WIDTH;
  context.setTransform(scale, 0, 0, scale, 0, 0);
  fillRectangle(context, "#262c58", 0, 0, WIDTH, GROUND_Y);
  for (let star = 1; star < 40; star++) {
    fillRectangle(context, "#aab0e0", (star * star * 37) % WIDTH, (star * 101) % 380, 1, 1);
  }
  drawGround(context);
}

export function drawGame(context, { rules, pipes, y, velocity, isAlive }) {
  drawBackground(context);
  for (const { x, gapTop } of pipes) {
    const gapBottom = gapTop + rules.gap;
    fillRectangle(context, "#3fae9a", x, 0, rules.pipe_width, gapTop);
    fillRectangle(context, "#3fae9a", x, gapBottom, rules.pipe_width, GROUND_Y - gapBottom);
  }
  // The bird is drawn in a box from -1 to 1, which is scaled to its size.
  const [radiusX, radiusY] = [rules.bird_width / 2, rules.bird_height / 2];
  context.save();
  context.transform(radiusX, 0, 0, radiusY, rules.bird_x + radiusX, y + radiusY);
  context.fillStyle = isAlive ? "#ffd35c" : "#ff6b6b";
  context.beginPath();
  context.arc(0, 0, 1, 0, 2 * Math.PI);
  context.fill();
  fillRectangle(context, "#6b3a12", 0.35, -0.42, 0.24, isAlive ? 0.34 : 0.12);
  fillRectangle(context, "#e8953a", -0.65, velocity < 0 ? 0.15 : -0.25, 0.65, 0.42);
  context.restore();
  drawGround(context);
}
