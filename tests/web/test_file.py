"""The page that stands alone: `metadag status --html`, and sizes and grains that would take long to build."""

import base64
import json
import re
import zlib
from datetime import UTC, datetime

from playwright.sync_api import expect

from metadag.web.page import render
from support.calendar_page import CalendarPage, box_of
from support.lab import Lab, ref
from support.terminal import metadag

MARKUP = "<!--<script>x"
DAY, HOUR = 86400, 3600
START = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp())
NO_BUILDS = base64.b64encode(zlib.compress(json.dumps({"rows": []}).encode())).decode()


def model(name, *ranges, grain="day", unit=DAY):
    """Each range is `(start, end, state, *flags)`, in units since 2024."""
    spans = [[START + start * unit, START + end * unit, state, flags, None] for start, end, state, *flags in ranges]
    state = {"batched": True, "depth": 0, "grain": grain, "timezone": "UTC", "at": START, "builds": NO_BUILDS}
    return {"id": name, "model": name, "ranges": spans, **state}


def show(page, *models):
    page.set_content(render({"project": "lab", "models": models}))
    return CalendarPage(page)


def test_status_writes_the_same_view_as_one_file(tmp_path, db, page):
    lab = Lab(tmp_path, db)
    lab.batched("clean", timezone="Asia/Tokyo")
    lab.batched("checked", columns={"id": ["unique"]}, meta={"testing": {"days_max": 3}})
    lab.batched(MARKUP, reads=ref("clean"), config={"alias": "marked"}, timezone="Asia/Tokyo")
    lab.load()
    db.run("create schema analytics; create table analytics.clean as select id, date, amount from raw.events")
    db.run("create table analytics.checked as table analytics.clean")
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    assert metadag(tmp_path, "status", "--as-of", "2024-01-13", "--html", "days.html").returncode == 0
    page.goto((tmp_path / "days.html").as_uri())

    calendar = CalendarPage(page)
    assert calendar.days("clean") == ["2024-01-01 to 2024-01-09: passed", "2024-01-10 to 2024-01-12: missing"]
    assert calendar.days(MARKUP) == ["2024-01-01 to 2024-01-09: missing", "2024-01-10 to 2024-01-12: waiting"]
    calendar.choose("clean", 2, 4)
    expect(calendar.fact("Rows")).to_have_text("3")
    expect(calendar.details).to_contain_text("Adopted")
    calendar.choose("checked", 9)
    expect(calendar.details).to_contain_text("It waits for the test(s) unique_checked_id")
    calendar.choose(MARKUP, 11)
    expect(calendar.details).to_contain_text("Days of clean that it reads are missing")
    command = f"metadag run --start-date 2024-01-11 --end-date 2024-01-11 --select '{MARKUP}+'"
    expect(page.locator("#command")).to_have_text(command)
    assert [url for url in asked if not url.startswith("data:")] == [page.url]


def test_no_two_states_look_alike_in_one_colour(page):
    states = [["passed"], ["passed", "empty"], ["failed"], ["stale"], ["untested"], ["missing"]]
    states += [["missing", "waiting"], ["missing", "blocked"]]
    page.emulate_media(forced_colors="active")
    calendar = show(page, *(model(f"m{index}", (0, 400, *state)) for index, state in enumerate(states)))

    for zoom in ("Days", "All"):
        page.locator("#zoom").get_by_text(zoom).click()
        boxes = [box_of(calendar.row(f"m{index}")) for index in range(len(states))]
        pictures = {page.screenshot(clip={**box, "x": 600, "width": 100}) for box in boxes}
        assert len(pictures) == len(states)


def test_a_day_shows_its_gravest_hour_and_a_month_is_chosen_whole(page):
    hours = model("hours", (0, 30, "passed"), (30, 31, "failed"), (31, 72, "passed"), grain="hour", unit=HOUR)
    calendar = show(page, hours, model("months", (0, 31, "passed"), grain="month"))

    assert calendar.days("hours") == ["2024-01-01: passed", "2024-01-02: failed", "2024-01-03: passed"]
    calendar.choose("hours", 2)
    expect(calendar.details.locator(".state").first).to_have_text(re.compile(r"Failed\s*06:00 to 07:00"))
    calendar.choose("months", 9)
    expect(page.get_by_label("start_date")).to_have_value("2024-01-01")
    expect(page.get_by_label("end_date")).to_have_value("2024-01-31")


def test_one_bad_day_is_found_among_a_thousand_models_and_three_years(page):
    models = [model(f"m{index:03}", (0, 1096, "passed")) for index in range(999)]
    calendar = show(page, *models, model("m999", (0, 40, "passed"), (40, 41, "failed"), (41, 1096, "passed")))

    expect(page.locator("#summary")).to_have_text("1,000 models, 1 needs attention")
    assert page.locator("*").count() < 1000
    page.locator("#grid").evaluate("grid => grid.scrollTop = grid.scrollHeight")
    expect(calendar.row("m999")).to_be_in_viewport()
    page.get_by_label("Needs attention").check()
    expect(page.locator(".row")).to_have_count(1)
    calendar.row("m999").locator(".name").click()
    expect(page.get_by_role("img", name="2024-02-10: failed")).to_be_in_viewport()
    page.keyboard.press("Shift+ArrowRight")
    expect(calendar.details).to_contain_text("2024-02-10 to 2024-02-11")
