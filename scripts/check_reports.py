"""Opens hopmeter's pages in headless Chromium, and holds them to their results.

Usage: check_reports.py HOPMETER [--screenshots DIR]
Needs `chromium` on PATH, and the packages in tests/reports/requirements.txt.
"""

import argparse
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

from markdown_it import MarkdownIt
from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
RESEARCH = "research.toml"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
UNITS = {"µs": 1e-3, "ms": 1, "s": 1e3, "min": 60e3, "h": 3600e3, "%": 0.01, "/s": 1, "×": 1, "": 1}
MARKUP = '=1+1<img src=x onerror=alert(1)>"&|*a*[b](c)\x1b'
VIEWS: list[tuple[str, int, Literal["light", "dark"]]] = [
    ("light", 1200, "light"),
    ("dark", 1200, "dark"),
    ("narrow", 375, "light"),
]

# Lettering that leaves its plot, covers other lettering or is too small to read.
ILLEGIBLE = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")].filter((text) => text.textContent.trim());
  const boxes = texts.map((text) => text.getBoundingClientRect());
  const covers = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 3 && b.top < a.bottom - 3;
  return texts.filter((_, i) => boxes[i].left < frame.left - 2 || boxes[i].right > frame.right + 2
    || boxes[i].height < 9 || boxes.slice(i + 1).some((other) => covers(boxes[i], other)));
}).map((text) => text.textContent.trim())"""


def assert_shows(shown: str, value: float | None) -> None:
    """What a person reads is the value, to the digits that it is given in."""
    if value is None:
        assert shown in ("unknown", "–"), f"{shown} stands for null"
        return
    found = re.fullmatch(r"(?:at least )?(<?)\$?([\d,]+\.?(\d*)) ?(.*)", shown.split(" ± ")[0])
    assert found, f"{shown} is no figure, but the result has {value}"
    below, digits, decimals, unit = found.groups()
    number, last_place = float(digits.replace(",", "")) * UNITS[unit], 10.0 ** -len(decimals) * UNITS[unit]
    slack = last_place if digits.startswith("99.9") else last_place / 2 * (1 + 1e-9)
    assert value < number if below else abs(number - value) <= slack, f"{shown} is not {value}"


def lookup(result: Any, key: str) -> Any:
    for part in key.split("."):
        result = result[part]
    return result


def rows(page: Page, title: str) -> list[list[str]]:
    cells = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    found: list[list[str]] = page.locator(f"table[data-title='{title}'] tbody tr").evaluate_all(cells)
    assert found, f"there is no table {title}"
    return found


class Checker:
    def __init__(self, binary: Path, folder: Path, browser: Browser, screenshots: Path | None) -> None:
        self.binary, self.folder, self.browser, self.screenshots = binary, folder, browser, screenshots

    def hopmeter(self, out: str, *args: str, result: str = "result.json") -> Any:
        ran = subprocess.run(
            [self.binary, *args, "--out", out], cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert ran.returncode in (0, 99), ran.stderr
        return json.loads((self.folder / out / result).read_text())

    @contextmanager
    def page(self, name: str, file: str = "report.html") -> Iterator[Page]:
        """Checks what must hold of every page, in every view."""
        path = self.folder / name / file
        assert path.stat().st_size < 2_000_000
        page, trouble = self.browser.new_page(), list[str]()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("request", lambda request: None if request.url == path.as_uri() else trouble.append(request.url))
        page.goto(path.as_uri())
        backgrounds = set()
        for view, width, scheme in VIEWS:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            if self.screenshots:
                page.screenshot(path=self.screenshots / f"{name}-{view}.png", full_page=True)
            backgrounds.add(page.locator("svg rect").first.evaluate("(rect) => getComputedStyle(rect).fill"))
            if page.evaluate("document.documentElement.scrollWidth") > width:
                trouble.append(f"{view}: the page scrolls sideways")
            trouble += [f"{view}: illegible: {text}" for text in page.evaluate(ILLEGIBLE)]
        assert len(backgrounds) == 2, "plots don't follow the theme"
        page.set_viewport_size({"width": 1200, "height": 800})
        yield page
        page.close()
        assert not trouble, f"{name}: {trouble}"
        print(f"ok  {name}: {path.stat().st_size // 1000} kB")

    @contextmanager
    def run_page(self, name: str, *args: str) -> Iterator[tuple[Page, Any]]:
        result = self.hopmeter(name, *args)
        with self.page(name) as page:
            headlines = page.locator("[data-key]").all()
            assert len(headlines) == 8
            for headline in headlines:
                assert_shows(headline.inner_text(), lookup(result, headline.get_attribute("data-key") or ""))
                assert headline.evaluate("(figure) => figure.getBoundingClientRect().bottom") < 800
            marks = page.locator(".checks b").all_text_contents()
            assert marks == sorted("pass" if verdict["passed"] else "FAIL" for verdict in result["thresholds"])
            agents = {name.replace("\x1b", r"\u{1b}"): agent for name, agent in result["agents"].items()}
            for agent, *cells in rows(page, "Agents"):
                keys = [
                    "replicas",
                    "tasks",
                    "share",
                    "latency_ms.p50",
                    "latency_ms.p99",
                    "usd",
                    "queue_ms.p99",
                    "utilization",
                ]
                row = agents[agent]
                row["share"] = row["completed"] / row["tasks"] if row["tasks"] else None
                for shown, key in zip(cells, keys, strict=True):
                    assert_shows(shown, lookup(row, key))
            yield page, result

    def three_agents(self) -> None:
        with self.run_page("three-agents", "sim", RESEARCH) as (page, result):
            titles = page.locator("figure:has(svg) h3").all_text_contents()
            assert {"Who calls whom", "Cost by depth", "A typical request", "Waste by cause"} <= set(titles), titles
            assert page.locator("svg text", has_text="slower").count() == 2, "the fault isn't on both timelines"
            dearest = sorted(result["agents"], key=lambda name: -result["agents"][name]["usd"])
            for order in (dearest, dearest[::-1]):
                page.locator("table[data-title=Agents]").get_by_role("button", name="Cost").click()
                assert [row[0] for row in rows(page, "Agents")] == order
            with page.expect_download() as download:
                page.locator(".save").first.click()
            saved = ElementTree.parse(download.value.path()).getroot()
            assert saved.tag == "{http://www.w3.org/2000/svg}svg" and "researcher" in "".join(saved.itertext())

    def many_agents(self) -> None:
        with self.run_page("mesh", "sim", str(ROOT / "scenarios/mesh.toml")) as (page, _):
            assert "10,000 mock agents" in page.locator(".masthead").inner_text()
        # The same number, each with a name and a row of its own: 2,000 chains of five.
        chains = [f"chain{number}" for number in range(2000)]
        scenario = f"load = {{ target = {json.dumps(chains)}, rate = 1000, duration = '10s' }}\n"
        steps = "[{ work = { exp = '40ms' }, tokens_in = 900 }, { call = 'next' }]"
        agent = f"{{ layers = 5, slots = 2, price.input = 1, steps = {steps} }}"
        (self.folder / "named.toml").write_text(scenario + "".join(f"agents.{name} = {agent}\n" for name in chains))
        with self.run_page("named", "sim", "named.toml") as (page, result):
            assert len(result["agents"]) == 10_000
            slowest = max(result["agents"], key=lambda name: result["agents"][name]["latency_ms"]["p99"] or 0)
            assert slowest in [row[0] for row in rows(page, "Agents")]

    def all_failed(self) -> None:
        changes = ["--set", "agents.researcher.steps.2.chance=1", "--set", "load.duration=1min"]
        with self.run_page("failed", "sim", RESEARCH, *changes) as (page, _):
            assert page.locator("[data-key='latency_ms.p99']").inner_text() == "unknown"

    def studies(self) -> None:
        brief = [RESEARCH, "--set", "faults=[]", "--set", "load.duration=30s", "--repeats", "3"]
        varied = ["--vary", "load.rate=10,20,30,40,50,60", "--vary", "agents.researcher.replicas=16,24"]
        for name, args in (("sweep", varied), ("capacity", [])):
            study = self.hopmeter(name, name, *brief, *args)
            with self.page(name) as page:
                for row, variant in zip(rows(page, "Variants"), study["variants"], strict=True):
                    for shown, estimate in zip(row[len(study["keys"]) + 1 :], variant["metrics"].values(), strict=True):
                        assert_shows(shown, estimate and estimate["mean"])
                assert page.locator("svg").count() == len(study["variants"][0]["metrics"])

    def comparison(self) -> None:
        self.hopmeter("before", "sim", RESEARCH, "--set", "faults=[]")
        self.hopmeter("after", "sim", RESEARCH, "--set", "faults=[]", "--set", "agents.planner.steps.1.wait=3")
        comparison = self.hopmeter("compare", "compare", "before", "after", result="compare.json")
        with self.page("compare", "compare.html") as page:
            for row, difference in zip(rows(page, "Figures")[:-1], comparison["differences"], strict=True):
                assert_shows(row[1], difference["a"])
                assert_shows(row[2], difference["b"])
                assert (row[5] == "regression") == difference["regression"]

    def markup_stays_text(self) -> None:
        name, visible = json.dumps(MARKUP), MARKUP.replace("\x1b", r"\u{1b}")
        scenario = f"load = {{ target = {name}, rate = 10, requests = 50 }}\nagents.{name}.steps = [{{ work = '1s' }}]"
        (self.folder / "<b>.toml").write_text(scenario)
        files = ["--markdown", "a.md", "--junit", "a.xml", "--csv-file", "a.csv", "--threshold", "tasks < 1"]
        with self.run_page("markup", "sim", "<b>.toml", *files) as (page, _):
            assert page.locator("img").count() == 0 and page.locator("script").count() == 1
            assert rows(page, "Agents")[0][0] == visible
            page.set_content(MarkdownIt().enable("table").render((self.folder / "a.md").read_text()))
            assert page.locator("img, a, em, b").count() == 0
            assert visible in page.locator("td").all_text_contents()
        cases = ElementTree.parse(self.folder / "a.xml").findall("testsuite/testcase[failure]")
        assert [(case.get("classname"), case.get("name")) for case in cases] == [("<b>.toml", "tasks < 1")]
        assert list(csv.DictReader((self.folder / "a.csv").read_text().splitlines()))[-1]["name"] == "'" + visible


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--screenshots", type=Path, help="keep a picture of each page, in each view")
    args = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        shutil.copy(ROOT / "tests/reports" / RESEARCH, folder)
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        checker = Checker(args.binary.resolve(), Path(folder), browser, args.screenshots)
        checker.three_agents()
        checker.many_agents()
        checker.all_failed()
        checker.studies()
        checker.comparison()
        checker.markup_stays_text()


if __name__ == "__main__":
    main()
