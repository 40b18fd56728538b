"""A pygame game for tests, unlike `classic`: a wide window, a timed climb, and scrolling hills.

As a script it runs on its own clock, flaps on a click, and appends its events to the file in argv.
With a second argument, it first shows a menu, which only a click on its central button leaves.
"""

import math
import random
import sys

import pygame

WIDTH, HEIGHT, GROUND, FRAME_RATE = 480, 360, 330, 40
BIRD = pygame.Rect(90, 150, 30, 24)
PIPE_WIDTH, PIPE_SPEED, SPACING, GAP = 50, 4, 260, 120
GAP_TOPS = (60, 150)
FLIGHT = [-5] * 8 + [0, 2, 4]  # The last value repeats.


class Balloon:
    frame_rate = FRAME_RATE

    def __init__(self, record=id):
        self.surface = pygame.Surface((WIDTH, HEIGHT))
        self.rng, self.record = random.Random(0), record
        self.reset()

    def reset(self):
        self.bird, self.gaps, self.state = BIRD.copy(), [], "title"
        self.frame = self.frames_since_flap = 0

    def step(self, flap):
        if flap and self.state != "over":
            self.state, self.frames_since_flap = "playing", 0
        if self.state == "playing":
            self.update()
        return self.draw()

    def update(self):
        self.bird.y += FLIGHT[min(self.frames_since_flap, len(FLIGHT) - 1)]
        self.frame, self.frames_since_flap = self.frame + 1, self.frames_since_flap + 1
        if not self.gaps or self.gaps[-1].x <= WIDTH - SPACING:
            self.gaps = [
                *self.gaps[-2:],
                pygame.Rect(WIDTH, self.rng.randint(*GAP_TOPS), PIPE_WIDTH, GAP),
            ]
        has_crashed = self.bird.top < 0 or self.bird.bottom >= GROUND
        for gap in self.gaps:
            gap.x -= PIPE_SPEED
            if gap.left < self.bird.right and gap.right > self.bird.left:
                has_crashed |= self.bird.top < gap.top or self.bird.bottom > gap.bottom
            if 0 <= self.bird.left - gap.right < PIPE_SPEED:
                self.record("pipe")
        if has_crashed:
            self.state = "over"
            self.record("death")

    def draw(self):
        surface = self.surface
        surface.fill((250, 222, 170))
        ridge = [(x, 262 + 26 * math.sin((x + self.frame) / 31)) for x in range(0, WIDTH + 1, 6)]
        pygame.draw.polygon(surface, (214, 150, 118), [(0, GROUND), *ridge, (WIDTH, GROUND)])
        for gap in self.gaps:
            for top, height in ((0, gap.top), (gap.bottom, GROUND - gap.bottom)):
                surface.fill((70, 60, 120), (gap.x + 3, top, PIPE_WIDTH - 6, height))
            for top in (gap.top - 14, gap.bottom):
                surface.fill((44, 36, 84), (gap.x, top, PIPE_WIDTH, 14))
        surface.fill((96, 64, 56), (0, GROUND, WIDTH, HEIGHT - GROUND))
        pygame.draw.ellipse(surface, (20, 130, 150), self.bird)
        pygame.draw.circle(surface, "white", (self.bird.x + 21, self.bird.y + 9), 3)
        return surface


def show_menu(window):
    button = window.fill("white", (WIDTH // 2 - 50, HEIGHT // 2 - 15, 100, 30))
    while True:
        pygame.display.flip()
        event = pygame.event.wait()
        if event.type == pygame.QUIT:
            sys.exit()
        if event.type == pygame.MOUSEBUTTONDOWN and button.collidepoint(event.pos):
            return


if __name__ == "__main__":
    window, clock = pygame.display.set_mode((WIDTH, HEIGHT)), pygame.time.Clock()
    if sys.argv[2:]:
        show_menu(window)
    with open(sys.argv[1], "a", buffering=1) as log:
        game = Balloon(lambda event: print(event, file=log))
        while pygame.QUIT not in (events := [event.type for event in pygame.event.get()]):
            window.blit(game.step(pygame.MOUSEBUTTONDOWN in events), (0, 0))
            pygame.display.flip()
            clock.tick(FRAME_RATE)
