"""Make docs/serve.png: draw a small synthetic collection, serve it, and search it in Chromium.

    python scripts/screenshot.py WORK_FOLDER

It needs the extra `test`, and downloads SigLIP.
"""

import csv
import io
import itertools
import random
import shutil
import sys
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

import dxm

SCREENSHOT = Path(__file__).resolve().parents[1] / "docs" / "serve.png"
QUERY = "sailing under the moon"
WIDTH, HEIGHT, HORIZON = 800, 600, 420
#: The sky, the sun or the moon, the sea and the land.
LIGHTS = {
    "by day": ("#a9dcf5", "#ffd84d", "#2f86c5", "#6cb35a"),
    "at sunset": ("#f7a35c", "#e2452f", "#7a4a86", "#7c6a3a"),
    "at night": ("#18224d", "#f4f1d8", "#0e3a5e", "#1d4536"),
}
PAINTS = {"red": "#d9402f", "yellow": "#f4c430", "white": "#f6f3ea", "green": "#3aa36b"}
WOOD, GLASS, WHITE = "#5a3622", "#ffeaa0", "#f6f3ea"


def boat(pen, x, paint):
    pen.polygon([x - 170, 440, x + 170, 440, x + 115, 505, x - 125, 505], WOOD)
    pen.line([x, 110, x, 440], WOOD, 10)
    pen.polygon([x + 12, 120, x + 160, 420, x + 12, 420], paint)
    pen.polygon([x - 12, 170, x - 12, 420, x - 140, 420], WHITE)


def house(pen, x, paint):
    pen.rectangle([x + 60, 170, x + 95, 270], WOOD)
    pen.rectangle([x - 130, 290, x + 130, 490], paint)
    pen.polygon([x - 165, 295, x, 160, x + 165, 295], "#8c3b2b")
    pen.rectangle([x - 25, 385, x + 25, 490], WOOD)
    for left in (x - 105, x + 50):
        pen.rectangle([left, 335, left + 55, 395], GLASS, WOOD, 6)


def balloon(pen, x, paint):
    pen.polygon([x - 105, 245, x + 105, 245, x + 28, 345, x - 28, 345], paint)
    pen.ellipse([x - 125, 55, x + 125, 300], paint)
    pen.ellipse([x - 48, 55, x + 48, 340], "#3f6fd1")
    for side in (-24, 24):
        pen.line([x + side, 345, x + side, 380], WOOD, 5)
    pen.rectangle([x - 32, 378, x + 32, 428], "#a8713c")


def lighthouse(pen, x, paint):
    pen.ellipse([x - 170, 455, x + 170, 570], "#565b66")
    pen.polygon([x - 42, 190, x + 42, 190, x + 70, 490, x - 70, 490], paint)
    pen.polygon([x - 52, 300, x + 52, 300, x + 59, 370, x - 59, 370], "#30343c")
    pen.rectangle([x - 32, 130, x + 32, 190], GLASS, "#30343c", 7)
    pen.polygon([x - 52, 132, x, 80, x + 52, 132], "#8c3b2b")


def bus(pen, x, paint):
    pen.rectangle([0, 470, WIDTH, 560], "#474b54")
    pen.rounded_rectangle([x - 230, 300, x + 230, 480], 28, paint)
    for left in range(x - 205, x + 180, 85):
        pen.rounded_rectangle([left, 325, left + 70, 390], 8, "#bfe3f5")
    for left in (x - 180, x + 95):
        pen.ellipse([left, 440, left + 85, 525], "#c9ccd2", "#1c1e24", 24)


def drawing(subject, light, paint, rng):
    sky, sun, sea, land = LIGHTS[light]
    image = Image.new("RGB", (WIDTH, HEIGHT), sky)
    pen = ImageDraw.Draw(image)
    x = rng.randrange(280, 520)
    sun_x = rng.randrange(80, 170) if x > WIDTH / 2 else rng.randrange(630, 720)
    if light == "at night":
        for _ in range(40):
            pen.circle((rng.randrange(WIDTH), rng.randrange(HORIZON)), 3, sun)
    pen.circle((sun_x, HORIZON - 20 if light == "at sunset" else 110), 58, sun)
    if light == "at night":
        pen.circle((sun_x + 28, 96), 50, sky)
    pen.rectangle([0, HORIZON, WIDTH, HEIGHT], sea if subject in (boat, lighthouse) else land)
    subject(pen, x, PAINTS[paint])
    return image


def draw_collection(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    rows = [["image", "text", "label", "colour", "year"]]
    subjects = (boat, house, balloon, lighthouse, bus)
    for subject, light, paint in itertools.product(subjects, LIGHTS, PAINTS):
        kind = subject.__name__
        name = f"{kind}-{len(rows):02}.png"
        drawing(subject, light, paint, rng).save(folder / name)
        rows.append([name, f"A {paint} {kind} {light}", kind, paint, rng.randrange(1960, 2020)])
    with open(folder / "pairs.csv", "w", newline="") as table:
        csv.writer(table).writerows(rows)
    return folder / "pairs.csv"


def photograph(url):
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 1280, "height": 640})
        page.goto(url)
        page.get_by_text("60 images").first.wait_for()
        page.get_by_role("searchbox").fill(QUERY)
        page.keyboard.press("Enter")
        page.get_by_text("best match first").wait_for()
        page.get_by_role("searchbox").blur()
        return Image.open(io.BytesIO(page.screenshot(animations="disabled")))


def main(folder):
    with dxm.Cluster(workers=0):
        data = dxm.extract(draw_collection(folder / "pictures"), folder / "data", encoder="siglip")
        dxm.fit(data, folder / "model", "cosine")
        dxm.index(folder / "model", data, folder / "drawings")
    with dxm.serve(folder / "drawings", port=0) as server:
        shot = photograph(server.url).convert("RGB")
    shot.quantize(256, Image.Quantize.FASTOCTREE).save(SCREENSHOT, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
