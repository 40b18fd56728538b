"""The game page in Chromium."""

import os
import shutil
from dataclasses import asdict
from urllib.parse import urlencode

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from flappy_env.rules import CLASSIC
from flappy_frames.onnx_policy import ONNX_FILE
from flappy_frames.spec import ModelDescription, ObservationSpec
from support import PRETRAINED, ROOT, find_free_port, run_command, run_failing_command, run_server

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser):
    with browser.new_context(has_touch=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


def wait_for_score(page, score):
    page.wait_for_function(f"() => document.getElementById('best-score').textContent >= {score}")


def test_the_bot_plays_and_a_person_takes_over(page, policy_server):
    page.set_viewport_size({"width": 320, "height": 568})
    page.goto(policy_server.url)
    wait_for_score(page, 4)  # This takes longer than the interval between polls of the model.
    for name, text in {"deaths": "0", "model": "flappy", "version": "1", "problem": ""}.items():
        expect(page.locator(f"#{name}")).to_have_text(text)
    assert -1 <= float(page.locator("#q1").inner_text()) <= 0

    for _ in range(3):  # The key repeats while it is held.
        page.keyboard.down("Space")
    page.keyboard.up("Space")
    expect(page.locator("#status")).to_contain_text("Your turn")
    image = page.locator("#game").screenshot()
    page.wait_for_timeout(700)
    assert page.locator("#game").screenshot() == image and page.evaluate("scrollY") == 0

    page.keyboard.press("Space")
    expect(page.locator("#status")).to_contain_text("Crashed with a score of")
    expect(page.locator("#deaths")).to_have_text("1")
    assert int(page.locator("#last-score").inner_text()) >= 4

    page.locator("#toggle").press("Space")
    expect(page.locator("#player")).to_have_text("the bot")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (844, 390)])
def test_with_no_server_the_first_screen_explains_and_a_person_plays(
    page, policy_server, width, height
):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(f"{policy_server.url}/?server=127.0.0.1:{find_free_port()}")
    expect(page.locator("#problem")).to_contain_text("no REST server is reachable")
    for name in ("game", "problem", "toggle"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.999)
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.tap("#game")
    expect(page.locator("#status")).to_contain_text("Your turn")
    page.tap("#game")
    expect(page.locator("#last-score")).to_have_text("0")


def test_a_touch_that_scrolls_does_not_take_over(page, policy_server):
    page.set_viewport_size({"width": 320, "height": 568})
    page.goto(policy_server.url)
    expect(page.locator("#version")).to_have_text("1")
    session = page.context.new_cdp_session(page)
    for event, y in (("touchStart", 400), ("touchMove", 300), ("touchMove", 200)):
        session.send(
            "Input.dispatchTouchEvent", {"type": event, "touchPoints": [{"x": 99, "y": y}]}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("() => scrollY > 50")
    expect(page.locator("#player")).to_have_text("the bot")


def test_other_servers_play_or_name_their_fault(page, policy_server):
    with run_server(PRETRAINED, "--no-browser", command="web") as server_without_cors:
        url = policy_server.url
        for server in (url + "/", policy_server.rest, url + "/v1/models/flappy:predict"):
            page.goto(f"{server_without_cors.url}/?{urlencode({'server': server})}")
            expect(page.locator("#latency")).to_contain_text(" ms")
        for query, message in (
            ({"server": server_without_cors.url}, "--rest_api_enable_cors_support"),
            ({"server": "ftp://127.0.0.1"}, "is not a URL"),
            ({"model": "<b>x"}, "<b>x"),
        ):
            page.goto(f"{url}/?{urlencode(query)}")
            expect(page.locator("#problem")).to_contain_text(message)


def open_static_page(page, model_directory, output_directory):
    run_command("web", "--static", output_directory, "--model_base_path", model_directory)
    page.goto((output_directory / "index.html").as_uri())


def test_the_static_page_plays_and_loads_nothing(page, onnx_path, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    open_static_page(page, onnx_path.parents[2], tmp_path / "site")
    wait_for_score(page, 1)
    expect(page.locator("#deaths")).to_have_text("0")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_the_page_obeys_the_models_rules_and_delay(page, onnx_path, tmp_path):
    # The network was trained with no delay, so it crashes only if the page applies this one.
    rules = {**asdict(CLASSIC), "gap": 120, "pipe_width": 40}
    description = ModelDescription(ObservationSpec(delay_frames=8), rules)
    model, path = onnx.load(onnx_path), tmp_path / "<!--<script>" / "7" / ONNX_FILE
    onnx.helper.set_model_props(model, {"describe": description.to_json()})
    path.parent.mkdir(parents=True)
    onnx.save(model, path)
    open_static_page(page, path.parents[2], tmp_path)
    expect(page.locator("#rules")).to_have_text("pipe_width 40, gap 120")
    expect(page.locator("#model")).to_have_text("<!--<script>")
    expect(page.locator("#version")).to_have_text("7")
    page.wait_for_function("""() => {
      const { data } = document.getElementById("game").getContext("2d").getImageData(0, 0, 576, 1);
      const pipeGreen = 0xae;
      return data.at(-3) !== pipeGreen && data.filter((v) => v === pipeGreen).length === 2 * 40;
    }""")
    expect(page.locator("#status")).to_contain_text("Crashed")


def test_the_page_uses_the_rules_of_a_format_1_export(page, tmp_path):
    version = shutil.copytree(ROOT / "tests/samples/export-format-1", tmp_path / "1")
    settings = version / "assets.extra/settings.toml"
    settings.write_text(settings.read_text().replace("gap = 100", "gap = 120"))
    with run_server(tmp_path, "--no-browser", command="web") as server:
        page.goto(server.url)
        expect(page.locator("#rules")).to_have_text("gap\N{NO-BREAK SPACE}120")


def test_static_refuses_to_overwrite_a_page_or_to_use_a_model_without_onnx(onnx_path, tmp_path):
    (tmp_path / "old/1").mkdir(parents=True)
    command = ["web", "--static", tmp_path, "--model_base_path"]
    assert "export its run again" in run_failing_command(*command, tmp_path / "old")
    assert "holds no version" in run_failing_command(*command, tmp_path)
    (tmp_path / "index.html").write_text("mine")
    assert "not from flappy-dqn" in run_failing_command(*command, onnx_path.parents[2])
    assert (tmp_path / "index.html").read_text() == "mine"
